#include "runtime/bundle/format1/recipe.h"

#include <bit>
#include <cmath>

#include "ir/reference/operations.h"
#include "ir/reference/walk.h"
#include "ir/text.h"

namespace upfuse::runtime::format1 {
namespace {

using ir::Convolution;
using ir::NodeId;
using ir::offset_of;
using ir::tabulate;
namespace reference = ir::reference;

class Evaluator {
 public:
  Evaluator(const std::vector<Node>& nodes, const Tensors& weights) : nodes_(nodes), weights_(weights) {}

  const Tensor& operator()(NodeId id) {
    if (const auto known = values_.find(id); known != values_.end()) return known->second;
    return values_[id] = compute(nodes_[id]);
  }

 private:
  Tensor compute(const Node& node) {
    if (const auto* constant = std::get_if<ir::Constant>(&node.detail)) return {{}, {constant->value}};
    if (const auto* weight = std::get_if<Weight>(&node.detail)) return weights_.at(weight->name);
    std::vector<const Tensor*> operands;
    for (const NodeId operand : node.operands) operands.push_back(&(*this)(operand));
    if (const auto* pointwise = std::get_if<ir::Pointwise>(&node.detail))
      return reference::apply(*pointwise->function, operands, hints(node.shape));
    const auto& reindex = std::get<Reindex>(node.detail);
    const Tensor& x = *operands[0];
    return tabulate(hints(node.shape), [&](const Ints& index) {
      int64_t source = 0;
      for (size_t i = 0; i < reindex.axes.size(); ++i) {
        const Reindex::Axis& axis = reindex.axes[i];
        const int64_t wanted = (axis.from < 0 ? 0 : index[axis.from] / axis.divisor) + axis.offset.hint();
        const int64_t place = reference::fold_inside(reindex.boundary, wanted, x.shape[i]);
        if (place < 0 || (axis.leaves_gaps && index[axis.from] % axis.divisor != 0)) return reindex.fill;
        source = source * x.shape[i] + place;
      }
      return x.values[source];
    });
  }

  const std::vector<Node>& nodes_;
  const Tensors& weights_;
  std::map<NodeId, Tensor> values_;
};

Tensor mix_taps(const Tensor& weight, size_t axis, const std::vector<std::vector<float>>& mix) {
  Ints shape = weight.shape;
  shape[axis] = std::ssize(mix);
  const Ints strides = strides_of(weight.shape);
  return tabulate(shape, [&](const Ints& index) {
    const int64_t first = offset_of(index, strides) - index[axis] * strides[axis];
    double sum = 0;
    for (int64_t tap = 0; tap < weight.shape[axis]; ++tap) {
      const double share = mix[index[axis]][tap];
      if (share != 0) sum += share * weight.values[first + tap * strides[axis]];
    }
    return sum;
  });
}

/// A convolution's weights with its scale and its mixes applied, in PyTorch's shape.
class Filters {
 public:
  Filters(const Node& node, Evaluator& evaluate)
      : conv_(std::get<Convolution>(node.detail)), tensor_(evaluate(node.operands[Convolution::Weight])) {
    for (size_t axis = 0; axis < conv_.axes.size(); ++axis) {
      if (!conv_.axes[axis].mix.empty()) tensor_ = mix_taps(tensor_, axis + 2, conv_.axes[axis].mix);
    }
    outputs = node.shape[1].hint();
    group_outputs = outputs / conv_.groups;
    group_inputs = conv_.transposed ? tensor_.shape[0] / conv_.groups : tensor_.shape[1];
    taps = product(std::span(tensor_.shape).subspan(2));
    const std::vector<float>& scale = evaluate(node.operands[Convolution::Scale]).values;
    for (int64_t pair = 0; pair < outputs * group_inputs; ++pair) {
      float* const first = &tensor_.values[offset(pair / group_inputs, pair % group_inputs)];
      for (int64_t tap = 0; tap < taps; ++tap) first[tap] *= scale[pair / group_inputs % scale.size()];
    }
  }

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }

  /// The weight for the channel that `lane` holds as its `column` in a tile; 0 in the padding.
  [[nodiscard]] float at(const Packing& packing, int64_t tile, int64_t lane, int64_t column, int64_t input,
                         int64_t tap) const {
    const int64_t span = packing.mixes_groups ? outputs : group_outputs;
    const int64_t tiles_of_span = ceil_div(span, packing.tile_channels);
    const int64_t run = packing.channel_run;
    const int64_t channel =
        tile % tiles_of_span * packing.tile_channels + (column / run * packing.lanes + lane) * run + column % run;
    if (channel >= span || input >= group_inputs || tap < 0) return 0;
    return tensor_.values[offset(tile / tiles_of_span * span + channel, input) + tap];
  }

  int64_t outputs, group_outputs, group_inputs, taps;

 private:
  [[nodiscard]] int64_t offset(int64_t output, int64_t input) const {
    if (!conv_.transposed) return (output * group_inputs + input) * taps;
    return ((output / group_outputs * group_inputs + input) * group_outputs + output % group_outputs) * taps;
  }

  const Convolution& conv_;
  Tensor tensor_;
};

/// To nearest even. Tensor cores would cut the digits off instead.
float round_to_tf32(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? NAN : std::bit_cast<float>((bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffU);
}

/// [channel tile][tap][input channel][lane][column]
Tensor pack_for_fma(const Filters& filters, const Packing& packing) {
  const Ints shape{packing.channel_tiles, filters.taps, filters.group_inputs, packing.lanes,
                   packing.tile_channels / packing.lanes};
  return tabulate(shape, [&](const Ints& i) { return filters.at(packing, i[0], i[3], i[4], i[2], i[1]); });
}

/// [channel tile][pass][chunk][product][unit][slot][channel][16 bytes of input channels]
Tensor pack_for_tensor_cores(const Filters& filters, const Packing& packing, DType dtype) {
  const auto unit_channels = static_cast<int64_t>(16 / size_of(dtype));
  struct Block {
    int64_t first_input, tap;
  };
  std::vector<Block> blocks;
  for (const std::vector<Ints>& products : packing.taps) {
    for (int64_t chunk = 0; chunk < packing.chunks; ++chunk) {
      for (const Ints& slots : products) {
        for (int64_t unit = 0; unit < packing.chunk_units; ++unit) {
          for (const int64_t tap : slots) blocks.push_back({(chunk * packing.chunk_units + unit) * unit_channels, tap});
        }
      }
    }
  }
  return tabulate(
      {packing.channel_tiles, std::ssize(blocks), packing.tile_channels, unit_channels}, [&](const Ints& i) {
        // Of each eight columns of a matrix instruction's result, lane t holds 2t and 2t + 1.
        const Block& block = blocks[i[1]];
        const float weight =
            filters.at(packing, i[0], i[2] % 8 / 2, i[2] / 8 * 2 + i[2] % 2, block.first_input + i[3], block.tap);
        return dtype == DType::Float32 ? round_to_tf32(weight) : weight;
      });
}

Tensor contents_of(const Constant& constant, const std::vector<Node>& nodes, Evaluator& evaluate) {
  if (!constant.packing) return evaluate(constant.node);
  const Node& conv = nodes[constant.node];
  const Filters filters(conv, evaluate);
  const Node* root = &nodes[conv.operands[Convolution::Weight]];
  while (!root->operands.empty()) root = &nodes[root->operands[0]];
  const std::string& name = std::get<Weight>(root->detail).name;
  for (const float value : filters.tensor().values) round_weight(name, constant.info.dtype, value);
  if (constant.packing->kind == Packing::Cudnn) return filters.tensor();
  if (constant.packing->kind == Packing::Fma) return pack_for_fma(filters, *constant.packing);
  return pack_for_tensor_cores(filters, *constant.packing, constant.info.dtype);
}

}  // namespace

std::vector<char> Recipe::operator()(const Tensors& weights) const {
  std::vector<char> image(bytes);
  for (const Constant& constant : constants) {
    Evaluator evaluate(nodes, weights);
    const Tensor contents = contents_of(constant, nodes, evaluate);
    ensure(std::ssize(contents.values) == constant.info.elements(), "a constant was planned with another size");
    encode(contents, constant.info, &image[constant.offset]);
  }
  return image;
}

}  // namespace upfuse::runtime::format1
