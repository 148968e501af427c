#include "compiler/kernels/cudnn/cudnn.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/codegen/names.h"
#include "compiler/problem/cutter.h"
#include "compiler/tiles/tile_cost.h"
#include "ir/text.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

/// On a transposed convolution with both stride and dilation, cuDNN's engines can fault, hang or divide by zero.
bool is_strided_and_dilated(const Convolution& conv) {
  return llvm::any_of(conv.axes, [](const ConvAxis& axis) { return axis.up > 1; }) &&
         llvm::any_of(conv.axes, [](const ConvAxis& axis) { return axis.dilation > 1 && axis.kernel > 1; });
}

/// Fills in the call's geometry, and returns the input that cuDNN needs for it.
NodeId fit_to_cudnn(Graph& graph, const Node& node, CudnnCall& call) {
  const Convolution& conv = *node.as<Convolution>();
  const NodeId x = node.operands[Convolution::Input];
  // Zeros between the inputs stand in for a stride that cuDNN must not be given.
  const bool spreads = is_strided_and_dilated(conv);
  // cuDNN pads both ends alike and wants the sizes to agree. Where they would not, the input gets zeros at its end.
  Shape padded = graph[x].shape;
  Ints spreads_by;
  for (int axis = 2; axis < node.rank(); ++axis) {
    const ConvAxis& a = conv.axes[axis - 2];
    const int64_t spread = spreads ? a.up : 1;
    call.stride.push_back(a.up / spread * a.down);
    call.padding.push_back(std::abs(a.shift));
    call.dilation.push_back(a.kernel == 1 ? 1 : std::abs(a.dilation));
    const int64_t slack = 2 * call.padding.back() - call.dilation.back() * (a.kernel - 1) - 1;
    const Size needed = conv.transposed ? floor_div(node.shape[axis] + slack, a.up / spread) + 1
                                        : (node.shape[axis] - 1) * a.down - slack;
    if (needed.hint() > padded[axis].hint() || spread > 1) padded[axis] = needed;
    spreads_by.push_back(spread);
  }
  if (padded == graph[x].shape) return x;
  IndexMap map = IndexMap::identity(padded);
  for (int axis = 2; axis < node.rank(); ++axis) {
    if (padded[axis] == graph[x].shape[axis]) continue;
    map.require(floor_mod(map.coordinates[axis], spreads_by[axis - 2]), 1);
    map.coordinates[axis] = floor_div(map.coordinates[axis], spreads_by[axis - 2]);
    map.extend(axis, graph[x].shape[axis], Boundary::Constant);
  }
  return graph.add({Reindex{map}, {x}, padded});
}

/// cuDNN's own part, and with the passes over memory before and after it.
struct Seconds {
  double convolution, all;
};

Seconds estimate(const TileProblem& problem, const Target& target) {
  const double size = real(static_cast<int64_t>(size_of(problem.dtype)));
  const double input = real((problem.batch * problem.input[0] * problem.input[1] * problem.input[2]).hint() *
                            problem.groups * problem.group_inputs) *
                       size;
  const double output = problem.output_elements() * size;
  const bool tensor_cores = problem.allows_tensor_cores && problem.group_inputs >= 8;
  const double rate = tensor_cores ? target.tensor_rate * 4 / size * 0.6 : kInstructionsPerCycle * 0.45;
  const double padding = tensor_cores ? real(round_up(problem.group_outputs, 64)) / real(problem.group_outputs) : 1;
  const double multiplies = problem.multiplies() * padding / rate / target.multiprocessors / target.cycles_per_second;
  const bool copies_input = !problem.input_channels_last || problem.prologue_cost > 0;
  const double around = problem.bytes + output + (copies_input ? input : -input);
  const double weights = real(problem.group_inputs * problem.channels() * problem.axes[0].kernel *
                              problem.axes[1].kernel * problem.axes[2].kernel) *
                         size;
  const double own =
      soft_maximum({multiplies, (1.6 * (input + output) + 5 * weights) / target.memory_bytes_per_second});
  return {own + 3 * kLaunchSeconds,
          own + around / target.memory_bytes_per_second + (copies_input ? 5 : 4) * kLaunchSeconds};
}

/// As PyTorch has them, or with the second axis last.
Packing packing_for(const Node& node, const Shape& filters, Layout layout) {
  const Convolution& conv = *node.as<Convolution>();
  const Packing::Entry output{.output = 1};
  const Packing::Entry input{.input = 1};
  const int64_t outputs = node.shape[1].hint();
  const int64_t groups = conv.transposed ? conv.groups : 1;
  Packing packing{.axes = {{groups, {.output = static_cast<int32_t>(outputs / groups)}},
                           {filters[0].hint() / groups, conv.transposed ? input : output},
                           {filters[1].hint(), conv.transposed ? output : input},
                           {elements(Shape(filters.begin() + 2, filters.end())).hint(), {.tap = 1}}},
                  .dtype = node.dtype,
                  .span = outputs,
                  .padded_span = outputs};
  if (layout == Layout::ChannelsLast) std::swap(packing.axes[2], packing.axes[3]);
  return packing;
}

bool is_usable(const View& view, const CudnnCall& call) {
  return view.is_whole() && view.dtype == call.dtype && view.has_order(call.layout);
}

KernelCode write_code(const KernelProblem& problem, const Target& target, Layout layout, const std::string& words,
                      const Solve& solve) {
  KernelCode code = KernelCode::for_problem(problem);
  const Node& node = problem.anchor();
  const Convolution& conv = *node.as<Convolution>();
  const auto operand = [&](NodeId id) { return id < problem.graph.size() ? problem.operand(id) : std::nullopt; };
  const auto temporary = [&](const Shape& shape) {
    return Stored{code.add({Buffer::Temporary, shape, node.dtype, layout}), {shape, node.dtype, layout}};
  };

  CudnnCall call{.transposed = conv.transposed,
                 .allows_tensor_cores = conv.allows_tensor_cores,
                 .dtype = node.dtype,
                 .layout = layout};
  Graph graph = problem.graph;
  const NodeId x = fit_to_cudnn(graph, node, call);
  std::optional<Stored> input = operand(x);
  if (!input || !is_usable(input->view, call)) {
    input = temporary(graph[x].shape);
    delegate(code, Cutter(graph, operand).cut({Group::Map, x, {{x, {}}}}, {{x, *input}}), solve);
  }

  Cutter::Results results;
  for (size_t i = 0; i < problem.results.size(); ++i)
    results.push_back({graph.outputs[i], {problem.buffer_of_result(i), problem.results[i]}});
  const bool is_all = graph.outputs == std::vector{problem.group.anchor} && is_usable(problem.results[0], call) &&
                      graph.constant_value(node.operands[Convolution::Bias]) == 0.0F;
  const Stored output = is_all ? results[0].second : temporary(node.shape);
  const Stored weights = *operand(node.operands[Convolution::Weight]);
  code.packings[weights.buffer] = packing_for(node, weights.view.shape, layout);
  call.shapes = {input->view.shape, weights.view.shape, node.shape};
  const TileProblem tile(problem);
  code.steps.push_back(
      {.work = call,
       .buffers = {input->buffer, weights.buffer, output.buffer},
       .writes = {output.buffer},
       .ops = list_ops(graph, {problem.group.anchor}).text,
       .schedule = words,
       .shape = node.shape,
       .bytes = input->view.bytes() + View{weights.view.shape, node.dtype}.bytes() + output.view.bytes(),
       .multiplies = tile.multiplies(),
       .seconds = estimate(tile, target).convolution});
  if (is_all) return code;
  Cutter tail(graph, operand);
  tail.replace_by_sum(problem.group.anchor, output, node.operands[Convolution::Bias]);
  delegate(code, std::move(tail).cut(problem.group, results), solve);
  return code;
}

std::string offer(const KernelProblem& problem, const Target& target, Offers& offers) {
  if (!problem.convolves()) return "there is no convolution";
  const Convolution& conv = *problem.anchor().as<Convolution>();
  if (conv.reshaped) return "a rewrite has changed the convolution's geometry";
  const TileProblem tile(problem);
  const bool is_last_resort = is_strided_and_dilated(conv) || tile.output_elements() >= 0x1p31;
  // Tensor cores want channels last. Without them cuDNN is as fast in the layout that the result has.
  const bool tensor_cores = tile.allows_tensor_cores && (tile.groups == 1 || tile.group_inputs >= 8);
  const Layout likely = tensor_cores ? Layout::ChannelsLast : problem.results[0].layout;
  for (const Layout layout : {likely, likely == Layout::Contiguous ? Layout::ChannelsLast : Layout::Contiguous}) {
    const std::string words = str("cudnn layout=", name_of(layout));
    offers.add({words, is_last_resort ? INFINITY : estimate(tile, target).all * (layout == likely ? 1 : 1.2),
                [&, layout, words](const Solve& solve) { return write_code(problem, target, layout, words, solve); }});
  }
  return "";
}

}  // namespace

const Family kCudnnFamily{"cuDNN", offer, true};

}  // namespace upfuse::compiler
