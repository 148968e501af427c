#include "tests/support/random_spec.h"

#include <array>
#include <numeric>

#include "ir/spec/reader.h"
#include "ir/text.h"
#include "tests/support/draws.h"

namespace upfuse::test {
namespace {

constexpr int64_t kMaxElements = 60000;
constexpr int64_t kMaxWork = 12000000;

class Generator : Draws {
 public:
  using Draws::Draws;

  std::string run() {
    while (!start()) {
    }
    for (int64_t count = between(0, 5); count > 0; --count) add_op();
    const bool is_image = shape().size() >= 3 && shape().size() <= 5;
    const bool has_skips = is_image && chance(12);
    if (has_skips) add_skips();
    if (is_image && (has_skips || chance(12))) append(convolution(shape(), "second"));
    const bool has_more = read().ops.back().result != value_named("up");
    return text() + (has_more && chance(12) ? str("outputs: [up, ", last_name(), "]\n") : "");
  }

 private:
  [[nodiscard]] std::string text() const {
    return str(header_, "inputs:\n", inputs_, "params:\n", params_, "ops:\n", ops_);
  }
  [[nodiscard]] ir::Spec read() const { return ir::read_spec(text(), "random"); }
  [[nodiscard]] Ints shape() const {
    return ops_.empty() ? input_ : hints(read().values[read().ops.back().result].shape);
  }
  [[nodiscard]] std::string last_name() const { return str('"', read().values[read().ops.back().result].name, '"'); }
  [[nodiscard]] ir::ValueId value_named(const std::string& name) const {
    const std::vector<ir::Value> values = read().values;
    return static_cast<ir::ValueId>(
        std::find_if(values.begin(), values.end(), [&](const ir::Value& v) { return v.name == name; }) -
        values.begin());
  }

  /// Keeps the op only if the spec stays valid, small, and large enough for its error to mean something.
  bool append(const std::string& op) {
    const std::string before = std::exchange(ops_, str(ops_, "  - ", op, "\n"));
    try {
      const ir::Spec spec = read();
      const Ints result = shape();
      const auto* conv = std::get_if<ir::ConvOp>(&spec.ops.back().detail);
      const int64_t work =
          conv == nullptr ? 0 : product(result) / result[1] * elements(spec.values[conv->weight].shape).hint();
      if (product(result) >= 8 && product(result) <= kMaxElements && work <= kMaxWork) return true;
    } catch (const Error&) {
      // Not every op fits every shape.
    }
    ops_ = before;
    return false;
  }

  bool start() {
    const char* dtype = pick({"float32", "float32", "float16", "bfloat16"});
    const char* layout = pick({"contiguous", "contiguous", "channels_last"});
    header_ = str("dtype: ", dtype, "\nlayout: ", layout, chance(12) ? "\nmath: ieee\n" : "\n");
    const auto rank = pick<int64_t>({1, 2, 2, 2, 3});
    input_ = {between(1, 3), pick<int64_t>({1, 3, 4, 8, 12, 16, 20, 32, 48, 72})};
    for (int64_t axis = 1; axis < rank; ++axis) input_.push_back(between(1, rank == 2 ? 12 : 5));
    input_.push_back(chance(30) ? pick<int64_t>({8, 16, 32, 64, 128}) : between(1, rank == 1 ? 300 : 40));
    inputs_ = str("  x: ", bracketed(input_), "\n");
    params_ = ops_ = "";
    if (chance(25))
      append(pick<std::string>({"leaky_relu: 0.1", "add: 0.5", "elu", "pad: {pad: [1, 2], mode: reflect}",
                                "pad: [2, 0]", "cat: {inputs: [x, x]}", "max_pool: 2"}));
    if (chance(15)) append(resizing(shape()));
    if (!append(convolution(shape(), "up"))) return false;
    if (chance(12)) append(pick<std::string>({"pixel_shuffle: 2", "pixel_shuffle: 2", "pixel_unshuffle: 2"}));
    return true;
  }

  std::string convolution(const Ints& input, const std::string& name) {
    const bool transposed = chance(70);
    const bool common = chance(45);
    const bool dense = !transposed && chance(50);
    Ints kernel, stride, padding, extra, dilation;
    for (size_t axis = 2; axis < input.size(); ++axis) {
      kernel.push_back(common ? between(2, 4) : between(1, 6));
      stride.push_back(dense ? 1 : common ? 2 : between(1, 5));
      dilation.push_back(!common && chance(30) ? between(2, 3) : 1);
      padding.push_back(between(0, common ? 1 : 3));
      extra.push_back(between(0, std::max(stride.back(), dilation.back()) - 1));
    }
    const int64_t groups = chance(75) ? 1 : pick<int64_t>({2, 4, input[1]});
    const int64_t outputs =
        groups * (groups == 1 ? pick<int64_t>({1, 3, 8, 16, 17, 24, 32, 40, 64}) : pick<int64_t>({1, 1, 2, 8, 12}));
    const char* padding_mode = pick({"zeros", "zeros", "zeros", "reflect", "replicate", "circular"});
    return str(transposed ? "conv_transpose" : "conv", ": {name: ", name, ", out_channels: ", outputs,
               ", groups: ", groups, ", kernel_size: ", bracketed(kernel), ", stride: ", bracketed(stride),
               ", padding: ", bracketed(padding), ", dilation: ", bracketed(dilation),
               transposed ? ", output_padding: " + bracketed(extra) : str(", padding_mode: ", padding_mode),
               chance(20) ? ", bias: false}" : "}");
  }

  std::string resizing(const Ints& input) {
    if (input.size() < 3 || input.size() > 5 || chance(45))
      return str("interpolate: {scale_factor: ", between(2, 3), "}");
    const char* linear = std::array{"linear", "bilinear", "trilinear"}[input.size() - 3];
    const std::string mode = pick({"nearest", "nearest-exact", linear, linear, "bicubic"});
    Ints sizes;
    for (size_t axis = 2; axis < input.size(); ++axis) sizes.push_back(between(1, 2 * input[axis] + 1));
    const char* factor = pick({"0.6", "1.5", "2", "2.3"});
    const std::string extent = chance(50) ? "size: " + bracketed(sizes) : str("scale_factor: ", factor);
    return str("interpolate: {", extent, ", mode: ", mode,
               mode[0] != 'n' && chance(40) ? ", align_corners: true}" : "}");
  }

  std::string movement(Ints shape) {
    const auto last = std::ssize(shape) - 1;
    const int64_t axis = between(0, last);
    const int64_t other = between(0, last);
    Ints order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[axis], order[other]);
    std::swap(shape[axis], shape[other]);
    return pick({"permute: " + bracketed(order), "reshape: " + bracketed(shape), str("flip: ", axis),
                 str("reshape: [", shape[0], ", 2, -1]"), str("repeat_interleave: {repeats: 2, dim: ", axis, "}"),
                 str("slice: {dim: ", axis, ", start: ", other % 2, ", step: 2}"),
                 str("pad: {pad: [2, 1], mode: circular}"), str("pixel_shuffle: 2"), str("pixel_unshuffle: 2")});
  }

  /// A new param or input that broadcasts to `shape`.
  std::string operand(Ints shape) {
    std::string name = str("t", operands_++);
    const int64_t kind = between(0, 3);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (kind == 0 ? chance(50) : kind != 1 && axis != 1) shape[axis] = 1;
    }
    (kind < 2 ? inputs_ : params_) += str("  ", name, ": ", bracketed(shape), "\n");
    return name;
  }

  /// Axes with enough elements between them that normalising over them is well conditioned.
  std::string axes_of(const Ints& shape) {
    Ints axes;
    int64_t length = 1;
    const int64_t kind = between(0, 3);
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const std::array taken{axis == 1, axis + 1 == std::ssize(shape), axis >= 2 || chance(15),
                             chance(axis == 0 ? 15 : 55)};
      if (!taken[kind]) continue;
      axes.push_back(axis);
      length *= shape[axis];
    }
    return bracketed(length >= 8 ? axes : Ints());
  }

  /// Layers whose results are concatenated with their inputs, as in a U-Net or a dense block.
  void add_skips() {
    std::vector<std::string> kept{last_name()};
    for (int64_t count = between(1, 2); count > 0; --count) {
      append(str("conv: {kernel_size: 3, padding: 1, out_channels: ", pick({3, 8, 12, 16}), "}"));
      if (chance(60)) append(pick<std::string>({"relu", "group_norm: 1", "softmax: 1"}));
      kept.insert(chance(70) ? kept.end() : kept.begin(), last_name());
      append(str("cat: {inputs: ", bracketed(kept), "}"));
      if (chance(25)) append("leaky_relu");
    }
  }

  void add_op() {
    const Ints now = shape();
    const bool roomy = now.size() > 2 && product(std::span(now).subspan(2)) >= 16;
    // A norm would subtract the large offset, and enlarge what its rounding has left.
    const bool has_offset = ops_.find("log_softmax") != std::string::npos;
    switch (between(0, 18)) {
      case 0:
      case 1:
        append(pick<std::string>({"relu", "mish", "gelu", "silu", "tanh", "hardswish", "clamp: {min: -1, max: 1.5}",
                                  "mul: -0.75", "prelu", "batch_norm"}));
        break;
      case 2:
      case 3: {
        const char* op = pick({"add", "mul", "sub", "maximum"});
        append(str(op, ": ", chance(20) ? "up" : operand(now)));
        break;
      }
      case 4:
      case 5:
        append(
            pick<std::string>({"max_pool: 2", "avg_pool: 2", "max_pool: 3", "avg_pool: {kernel_size: 3, stride: 2}"}));
        break;
      case 6:
        append(pick<std::string>(
            {"max_pool: {kernel_size: 3, stride: 2, padding: 1, ceil_mode: true}", "adaptive_avg_pool: 3",
             "avg_pool: {kernel_size: 2, padding: 1, count_include_pad: false}", "adaptive_avg_pool: 1"}));
        break;
      case 7:
      case 8: {
        const char* op = pick({"softmax", "log_softmax", has_offset ? "softmax" : "layer_norm", "rms_norm"});
        append(str(op, ": ", axes_of(now)));
        break;
      }
      case 9: {
        const char* op = pick({"sum", "mean", "amax", "amin", "logsumexp"});
        const std::string axes = axes_of(now);
        append(str(op, ": {dim: ", axes, chance(70) ? ", keepdim: true}" : "}"));
        break;
      }
      case 10: {
        const std::string side = str("side", operands_++);
        Ints other = now;
        other.at(std::min<size_t>(1, now.size() - 1)) = pick<int64_t>({1, 3, 8, 16});
        inputs_ += str("  ", side, ": ", bracketed(other), "\n");
        const std::string last = last_name();
        append(str("cat: {inputs: [", chance(50) ? side + ", " + last : last + ", " + side, "]}"));
        break;
      }
      case 11:
      case 12:
        if (roomy && !has_offset)
          append(
              pick<std::string>({"instance_norm", "group_norm: 4", "group_norm: 1", "batch_norm: {training: true}"}));
        break;
      case 13: append(resizing(now)); break;
      case 14:
      case 15: append(movement(now)); break;
      case 16: {
        const auto axis = pick<int64_t>({1, -1, 0});
        append(chance(30) ? str("glu: ", axis)
                          : str("linear: {out_features: ", pick({3, 8, 16}), ", dim: ", axis, "}"));
        break;
      }
      case 17: {
        // A comparison of computed values could go either way within their rounding.
        const std::string last = last_name();
        const std::string compared = operand(now);
        const char* relation = pick({"lt", "le", "gt", "ge"});
        append(str(relation, ": {name: ", compared, "_holds, input: ", compared,
                   ", other: 0}\n  - where: {input: ", last, ", condition: ", compared, "_holds, other: -0.5}"));
        break;
      }
      default:
        append(pick<std::string>({"slice: {dim: -1, start: 1, end: -2}", "slice: {dim: 1, start: 2}",
                                  "pad: {pad: [1, 1], mode: replicate}", "cat: {inputs: [up, up]}"}));
    }
  }

  std::string header_, inputs_, params_, ops_;
  Ints input_;
  int operands_ = 0;
};

}  // namespace

std::string random_spec(uint64_t seed) { return Generator(seed).run(); }

}  // namespace upfuse::test
