#include "compiler/plan/tile_planner.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/schedule/cost_model.h"
#include "ir/storage.h"
#include "ir/text.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

Extents spatial_extents(const Shape& shape) {
  Extents extents{1, 1, 1};
  std::copy(shape.begin() + 2, shape.end(), extents.end() - (std::ssize(shape) - 2));
  return extents;
}

bool same_order(const Buffer& buffer, Layout layout) {
  const Shape own = strides_of(buffer.shape, buffer.layout);
  const Shape other = strides_of(buffer.shape, layout);
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (buffer.shape[axis] != 1 && own[axis] != other[axis]) return false;
  }
  return true;
}

/// On a transposed convolution with both stride and dilation, cuDNN's engines can fault, hang or divide by zero.
bool is_strided_and_dilated(const Convolution& conv) {
  return llvm::any_of(conv.axes, [](const ConvAxis& axis) { return axis.up > 1; }) &&
         llvm::any_of(conv.axes, [](const ConvAxis& axis) { return axis.dilation > 1 && axis.kernel > 1; });
}

/// Whether `auto` and the tuner may choose cuDNN.
bool cudnn_is_candidate(const Convolution& conv, const TileProblem& problem) {
  return !conv.reshaped && !is_strided_and_dilated(conv) && problem.output_elements() < 0x1p31;
}

/// Fills in the call's geometry, and returns the input that cuDNN needs for it.
NodeId fit_to_cudnn(Graph& graph, const Node& node, CudnnCall& call) {
  const Convolution& conv = *node.as<Convolution>();
  const NodeId x = node.operands[Convolution::Input];
  // Zeros between the inputs stand in for a stride that cuDNN must not be given.
  const bool spreads = is_strided_and_dilated(conv);
  // cuDNN pads both ends alike and wants the sizes to agree. Where they would not, the input gets zeros at its end.
  Shape padded = graph[x].shape;
  Reindex pad{{{0}, {1}}};
  for (int axis = 2; axis < node.rank(); ++axis) {
    const ConvAxis& a = conv.axes[axis - 2];
    const int64_t spread = spreads ? a.up : 1;
    call.stride.push_back(a.up / spread * a.down);
    call.padding.push_back(std::abs(a.shift));
    call.dilation.push_back(a.kernel == 1 ? 1 : std::abs(a.dilation));
    const int64_t slack = 2 * call.padding.back() - call.dilation.back() * (a.kernel - 1) - 1;
    const Size needed = conv.transposed ? floor_div(node.shape[axis] + slack, a.up / spread) + 1
                                        : (node.shape[axis] - 1) * a.down - slack;
    const bool grows = needed.hint() > padded[axis].hint() || spread > 1;
    if (grows) padded[axis] = needed;
    pad.axes.push_back({axis, 0, spread, grows, spread > 1});
  }
  return padded == graph[x].shape ? x : graph.add({pad, {x}, padded});
}

std::string cudnn_schedule(Layout layout) { return str(kCudnnSchedule, " layout=", name_of(layout)); }

}  // namespace

double TilePlanner::bytes_of(const Destination& target) const {
  return static_cast<double>(elements(builder_.graph()[target.node].shape).hint() *
                             size_of(builder_.buffer(target.buffer).dtype));
}

void TilePlanner::describe_input(TileProblem& problem, const PlanBuilder::Sources& sources) const {
  problem.prologue_cost = sources.cost;
  problem.bytes += bytes_of(sources.buffers);
  problem.input_channels_last =
      !sources.buffers.empty() && !same_order(builder_.buffer(sources.buffers[0]), Layout::Contiguous);
}

TileProblem TilePlanner::loading_problem(const Group& group, const std::vector<Destination>& targets,
                                         std::optional<BufferId> source) const {
  const Graph& graph = builder_.graph();
  const Node& anchor = graph[group.anchor];
  TileProblem problem;
  problem.batch = anchor.shape[0];
  problem.input = problem.output = spatial_extents(anchor.shape);
  problem.group_inputs = problem.group_outputs = anchor.shape[1].hint();
  problem.dtype = builder_.spec().dtype;
  problem.allows_tensor_cores = problem.dtype != DType::Float32 || builder_.spec().math == Math::Tf32;
  problem.pool = group.pool();
  problem.reduces_channels = group.reduces();
  for (const auto& [id, level] : group.members) {
    const int64_t sharers = volume(level.pool) * (level.reduced ? std::max<int64_t>(1, problem.channels() / 2) : 1) *
                            (level.narrowed ? 4 : 1);
    const bool combines = graph[id].as<Pointwise>() == nullptr;
    if (id != group.anchor) problem.epilogue_cost += own_cost(graph[id]) / static_cast<double>(combines ? 1 : sharers);
    const auto* reduce = graph[id].as<Reduce>();
    if (reduce != nullptr && reduce->axes[0] != 1) problem.row_reductions.push_back(level);
  }
  std::vector<NodeId> results = group.stored;
  std::set<std::pair<NodeId, Reducer>> gathers;
  for (const NodeId id : group.gathered) {
    const NodeId operand = results.emplace_back(graph[id].operands[0]);
    const Reducer reducer = graph[id].as<Reduce>()->reducer;
    if (gathers.emplace(operand, reducer).second) problem.gathers.push_back({group.members.at(operand), reducer});
    problem.separates_samples |= graph[id].shape[0] != 1;
  }
  problem.bytes = problem.epilogue_bytes = bytes_of(builder_.sources_of(results, {group.anchor}).buffers);
  for (const Destination& target : targets) {
    const Buffer& buffer = builder_.buffer(target.buffer);
    problem.bytes += bytes_of(target);
    problem.stores.push_back(
        {group.members.at(target.node), buffer.layout, buffer.dtype, target.first_channel, buffer.shape[1].hint()});
  }
  if (source) describe_input(problem, {{*source}, 1});
  if (group.kind == Group::Map) describe_input(problem, builder_.sources_of({group.anchor}));
  return problem;
}

TileProblem TilePlanner::convolving_problem(const Group& group, const std::vector<Destination>& targets) const {
  const Node& node = builder_.graph()[group.anchor];
  const Convolution& conv = *node.as<Convolution>();
  const NodeId input = node.operands[Convolution::Input];
  TileProblem problem = loading_problem(group, targets, {});
  problem.convolves = true;
  problem.input = spatial_extents(builder_.graph()[input].shape);
  problem.groups = conv.groups;
  problem.group_inputs = builder_.graph()[input].shape[1].hint() / conv.groups;
  problem.group_outputs /= conv.groups;
  std::copy(conv.axes.begin(), conv.axes.end(), problem.axes.end() - std::ssize(conv.axes));
  for (size_t i = 0; i < 3; ++i) {
    // With a single input the stride has no effect, and one cell can hold all outputs.
    ConvAxis& axis = problem.axes[i];
    if (problem.input[i] == 1 && axis.down == 1 && problem.output[i].is_fixed()) axis.up = problem.output[i].hint();
  }
  const PlanBuilder::Sources sources = builder_.sources_of({input});
  describe_input(problem, sources);
  // Of a tensor that is cropped on the way, only a part is read.
  const auto most = static_cast<double>(elements(builder_.graph()[input].shape).hint() * sizeof(float));
  for (const BufferId id : sources.buffers) problem.bytes -= std::max(0.0, bytes_of(std::vector{id}) - most);
  return problem;
}

TilePlanner::Decision TilePlanner::decide(const std::string& key, const TileProblem& problem, const Node* conv) {
  const Target& target = builder_.plan().target;
  const bool picked = options_.picks.contains(key);
  const std::string wanted = picked ? options_.picks.at(key) : conv != nullptr ? options_.schedule : "";
  Choice choice{key, ""};
  Decision best;
  double least = INFINITY;
  const auto is_best = [&](double seconds, const auto& text) {
    if (seconds >= least && !options_.lists_candidates) return false;
    const std::string schedule = text();
    if (options_.lists_candidates && (conv == nullptr || matches(schedule, options_.schedule))) {
      choice.candidates.push_back({schedule, seconds});
    }
    if (seconds >= least || !matches(schedule, wanted)) return false;
    least = seconds;
    choice.taken = schedule;
    return true;
  };

  const bool forced = conv != nullptr && options_.route == Route::Cudnn;
  if (forced ||
      (conv != nullptr && options_.route == Route::Auto && cudnn_is_candidate(*conv->as<Convolution>(), problem))) {
    // Tensor cores want channels last. Without them cuDNN is as fast in the layout that the spec has.
    const bool tensor_cores = problem.allows_tensor_cores && (problem.groups == 1 || problem.group_inputs >= 8);
    const Layout likely = tensor_cores ? Layout::ChannelsLast : builder_.spec().layout;
    for (const Layout layout : {Layout::Contiguous, Layout::ChannelsLast}) {
      const double seconds = cudnn_seconds(problem, target) * (layout == likely ? 1 : 1.2);
      if (is_best(seconds, [&] { return cudnn_schedule(layout); })) best = {{}, layout};
    }
  }
  if (!forced) {
    const auto offer = [&](const TileSchedule& schedule) {
      if (schedule.seconds > least * options_.listing_range) return;
      if (is_best(schedule.seconds, [&] { return schedule.text(); })) best = {schedule, {}};
    };
    for_each_schedule(problem, target, offer, picked ? wanted : "");
  }
  if (choice.taken.empty()) {
    ensure(!wanted.empty(), "no schedule for ", key);
    fail("no schedule with ", quote(wanted), " can run ", key, " on ", target.name(),
         problem.allows_tensor_cores ? "" : "; math: ieee forbids tensor cores");
  }
  builder_.plan().choices.push_back(std::move(choice));
  return best;
}

void TilePlanner::add_tile_step(const TileKernel& kernel) {
  Step& step = emit_tile(builder_, kernel);
  step.notes.push_back("schedule: " + kernel.schedule.text());
  step.notes.push_back("estimate: " + estimate(kernel.problem, kernel.schedule, builder_.plan().target).text());
}

void TilePlanner::plan_convolution(const Group& group, std::vector<Destination> targets) {
  std::stable_sort(targets.begin(), targets.end(),
                   [&](const Destination& a, const Destination& b) { return bytes_of(a) > bytes_of(b); });
  const TileProblem problem = convolving_problem(group, targets);
  const Decision decision = decide(str("v", group.anchor), problem, &builder_.graph()[group.anchor]);
  if (decision.cudnn) return plan_cudnn(group, targets, problem, *decision.cudnn);
  add_tile_step({group, problem, *decision.schedule, targets});
  builder_.plan().steps.back().notes.push_back(
      str("estimate by way of cuDNN: ", fixed_text(cudnn_seconds(problem, builder_.plan().target) * 1e3, 3), " ms"));
}

double TilePlanner::seconds_without_stores(const Group& group) const {
  double least = INFINITY;
  for_each_schedule(convolving_problem(group, {}), builder_.plan().target, [&](const TileSchedule& schedule) {
    if (schedule.seconds < least && matches(schedule.text(), options_.schedule)) least = schedule.seconds;
  });
  return least;
}

void TilePlanner::plan_map(const Destination& target) {
  Buffer buffer = builder_.buffer(target.buffer);
  buffer.node = target.node;
  const std::vector<BufferId> sources = builder_.sources_of({buffer.node}).buffers;
  const bool is_image = buffer.shape.size() >= 3 && buffer.shape.size() <= 5 && buffer.shape[1].is_fixed();
  if (!is_image || sources.empty() || builder_.buffer(sources[0]).shape.size() != buffer.shape.size() ||
      same_order(builder_.buffer(sources[0]), buffer.layout)) {
    return emit_map(builder_, target);
  }
  const Group group{Group::Map, buffer.node, {{buffer.node, {}}}, {buffer.node}};
  const TileProblem problem = loading_problem(group, {target}, {});
  add_tile_step({group, problem, *decide(str("v", buffer.node, " transposed"), problem, nullptr).schedule, {target}});
}

void TilePlanner::plan_cudnn(const Group& group, const std::vector<Destination>& targets, const TileProblem& problem,
                             Layout layout) {
  Graph& graph = builder_.plan().graph;
  const Node node = graph[group.anchor];
  const Convolution& conv = *node.as<Convolution>();
  const DType dtype = builder_.spec().dtype;
  CudnnCall call{conv.transposed, {}, {}, {}, problem.allows_tensor_cores};
  const NodeId x = fit_to_cudnn(graph, node, call);
  const Buffer* kept = builder_.kept(x);
  const bool usable =
      kept != nullptr && kept->role != Buffer::Constant && kept->dtype == dtype && same_order(*kept, layout);
  const BufferId input =
      usable ? *builder_.find(x) : builder_.add({Buffer::Temporary, 0, x, graph[x].shape, dtype, layout});
  if (!usable) plan_map({x, input});

  const BufferId weights =
      builder_.add({Buffer::Constant, 0, group.anchor, graph[node.operands[Convolution::Weight]].shape, dtype, layout,
                    Packing{Packing::Cudnn}});
  const bool needs_tail = group.members.size() > 1 || !group.gathered.empty() || !group.concatenated.empty() ||
                          graph.constant_value(node.operands[Convolution::Bias]) != 0.0F ||
                          !same_order(builder_.buffer(targets[0].buffer), layout);
  const BufferId output =
      needs_tail ? builder_.add({Buffer::Temporary, 0, group.anchor, node.shape, dtype, layout}) : targets[0].buffer;
  builder_.plan().steps.push_back({call,
                                   {input, weights, output},
                                   {output},
                                   {},
                                   title(node),
                                   {"schedule: " + cudnn_schedule(layout)},
                                   problem.multiplies()});
  if (!needs_tail) return;
  const TileProblem tail = loading_problem(group, targets, output);
  add_tile_step({group, tail, *decide(str("v", group.anchor, " tail"), tail, nullptr).schedule, targets, output});
}

}  // namespace upfuse::compiler
