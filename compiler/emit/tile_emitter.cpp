// Writes the prologue and the epilogue of a tile kernel. They are the same for every engine and both routes.

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "compiler/emit/emitters.h"
#include "compiler/emit/expression.h"
#include "compiler/emit/tile_settings.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

class TileEmitter {
 public:
  TileEmitter(PlanBuilder& builder, const TileKernel& kernel)
      : builder_(builder),
        graph_(builder.graph()),
        kernel_(kernel),
        group_(kernel.group),
        schedule_(kernel.schedule),
        writer_(builder),
        code_(writer_.code()) {
    place_.erase(place_.begin() + 2, place_.end() - (graph_[group_.anchor].rank() - 2));
  }

  Step& run() {
    write_tile_settings(writer_, kernel_.problem, schedule_);
    code_.line();
    write_levels();
    code_.line();
    if (kernel_.problem.convolves) {
      write_prologue();
    } else {
      write_source();
    }
    code_.line();
    add_partials();
    write_epilogue();
    if (schedule_.staging.copiers > 0) write_copier();

    for (const auto& member : group_.members) computed_.insert(member.first);
    if (kernel_.convolved && computed_.size() > 1) computed_.erase(group_.anchor);
    Kernel launch{"", "", schedule_.blocks(builder_.plan().target), schedule_.threads(), schedule_.shared_bytes};
    if (schedule_.feeding.worker_registers > 0) launch.required_registers = schedule_.launch_registers();
    Step& step = writer_.finish(entry(), launch, {computed_.begin(), computed_.end()});
    step.multiplies = kernel_.problem.multiplies();
    return step;
  }

 private:
  [[nodiscard]] KernelWriter::Entry entry() const {
    const int64_t blocks = schedule_.blocks_per_sm;
    switch (schedule_.engine) {
      case Engine::Wgmma:
        return {"conv_wgmma",
                {"tensor_core_kernel.cuh", "wgmma_shapes.cuh"},
                "run_tensor_core_kernel<WarpgroupMultiplier>(k);",
                blocks};
      case Engine::Mma:
        return {"conv_mma", {"tensor_core_kernel.cuh"}, "run_tensor_core_kernel<WarpMultiplier>(k);", blocks};
      case Engine::Fma: return {"conv_fma", {"fma_kernel.cuh"}, "run_fma_kernel(k);", blocks};
      case Engine::Load: break;
    }
    return {"tile", {"load_kernel.cuh"}, "run_load_kernel(k);", blocks};
  }

  [[nodiscard]] int64_t vector_of(const Level& level) const {
    return vector_along_w(kernel_.problem, schedule_.cells, level);
  }
  [[nodiscard]] static Span channel_span(int64_t vector) { return {{{"at.c", 1}}, "at.c_first", "at.c_lane", vector}; }
  [[nodiscard]] static Span width_span(int64_t vector) { return {{{"at.w", 1}}, "at.w_first", "at.w_lane", vector}; }
  [[nodiscard]] std::vector<Span> spans_of(const Level& level) const {
    return {channel_span(schedule_.channel_run), width_span(vector_of(level))};
  }

  [[nodiscard]] std::string level_name(NodeId member) const {
    return str("Level", std::find(levels_.begin(), levels_.end(), group_.members.at(member)) - levels_.begin());
  }

  void write_levels() {
    for (const auto& [id, level] : group_.members) {
      if (std::count(levels_.begin(), levels_.end(), level) > 0) continue;
      levels_.push_back(level);
      code_.line("using ", level_name(id), " = Level<Int3", braced(level.pool), ", ", level.reduced ? "false" : "true",
                 ", ", level.narrowed ? "false" : "true", ", ", vector_of(level), ">;");
    }
  }

  /// Ends a function or lambda of a Spot with the value of `id` there.
  void return_value(Expression& expression, NodeId id, std::string_view after = "") {
    const std::string value = expression.broadcast_value(id, place_);
    code_.line("return ", value, ";");
    code_.close(after);
    computed_.insert(expression.computed().begin(), expression.computed().end());
  }

  void write_prologue() {
    const Node& conv = graph_[group_.anchor];
    const TileProblem& problem = kernel_.problem;
    const BufferId weights = add_packed_weights(builder_, group_.anchor, problem, schedule_);
    code_.line("UPFUSE_INLINE const void* weights() const { return ", writer_.read(weights), "; }");

    std::vector<Span> spans;
    if (schedule_.uses_tensor_cores()) spans.push_back(channel_span(problem.channel_vector()));
    if (schedule_.mixes_groups && problem.group_inputs * problem.group_outputs == 1)
      spans.push_back(channel_span(schedule_.channel_run));
    if (schedule_.tiles->pixel_vector > 1) spans.push_back(width_span(schedule_.tiles->pixel_vector));
    Expression input(writer_, spans);
    code_.open("UPFUSE_INLINE float input(const Spot& at) const");
    return_value(input, conv.operands[Convolution::Input]);
    Expression bias(writer_, {channel_span(schedule_.channel_run)});
    code_.open("UPFUSE_INLINE float bias(const Spot& at) const");
    return_value(bias, conv.operands[Convolution::Bias]);
  }

  void write_source() {
    Expression expression(writer_, spans_of({}));
    code_.open("UPFUSE_INLINE float input(const Spot& at) const");
    if (!kernel_.convolved) return return_value(expression, group_.anchor);
    const std::string sum = expression.load(*kernel_.convolved, place_, "convolved");
    const std::string bias = expression.broadcast_value(graph_[group_.anchor].operands[Convolution::Bias], place_);
    code_.line("return ", sum, " + ", bias, ";");
    code_.close();
  }

  /// The members that are kept in registers: a pointwise one is written into its reader's step if it has just one.
  [[nodiscard]] std::set<NodeId> choose_held() const {
    constexpr NodeId kStore = -1, kGather = -2;
    std::map<NodeId, std::set<std::pair<NodeId, NodeId>>> readers;
    for (const Destination& target : kernel_.targets) readers[target.node].insert({kStore, target.node});
    for (const auto& gather : gathers_) readers[gather.first.first].insert({kGather, gather.second});
    std::set<NodeId> held;
    for (const auto& [id, level] : llvm::reverse(group_.members)) {
      // A value without channels is computed once, unless only its own store reads it.
      const bool is_shared = level.reduced && llvm::any_of(readers[id], [&](const auto& reader) {
                               return reader.first != kStore || !group_.members.at(reader.second).reduced;
                             });
      if (graph_[id].as<Pointwise>() == nullptr || is_shared || readers[id].size() != 1) held.insert(id);
      for (const NodeId operand : graph_[id].operands) {
        readers[operand].insert(held.contains(id) ? std::pair(id, id) : *readers[id].begin());
      }
    }
    return held;
  }

  /// Reductions of one value by one reducer share their partial results, whatever their axes.
  void add_partials() {
    const TileProblem& problem = kernel_.problem;
    const Tiles& tiles = *schedule_.tiles;
    for (const NodeId id : group_.gathered) {
      const NodeId operand = graph_[id].operands[0];
      const Reducer reducer = graph_[id].as<Reduce>()->reducer;
      if (!gathers_.contains({operand, reducer})) {
        Shape shape(graph_[id].rank(), 1);
        shape[0] = problem.separates_samples ? problem.batch : 1;
        shape[1] = graph_[operand].shape[1];
        shape.back() = (problem.separates_samples ? tiles.sample_count : tiles.count) * schedule_.cells.passes();
        gathers_[{operand, reducer}] = builder_.add(
            {Buffer::Temporary, 0, id, shape, DType::Float32, Layout::ChannelsLast, {}, state_floats(reducer)});
      }
      builder_.partials[id] = gathers_.at({operand, reducer});
      computed_.insert(id);
    }
  }

  [[nodiscard]] std::string store_arguments(size_t index) const {
    const TileStore& store = kernel_.problem.stores[index];
    return str(level_name(kernel_.targets[index].node), ", Part<", store.all_channels, ", ", store.first_channel, ">");
  }

  /// Ends a call of the epilogue with a lambda for the member's value.
  void pass_value(const std::string& call, NodeId member) {
    code_.open(call, ", [&](const Spot& at)");
    Expression expression(writer_, spans_of(group_.members.at(member)), held_);
    return_value(expression, member, ");");
  }

  void write_step(NodeId id) {
    const Node& node = graph_[id];
    const NodeId computed = node.as<Pointwise>() != nullptr ? id : node.operands[0];
    std::string call = str("compute<", level_name(id), ">");
    if (const auto* reduce = node.as<Reduce>()) {
      call = str(reduce->axes[0] == 1 ? "reduce_channels<" : "reduce_row<", reducer_type(reduce->reducer), ", ",
                 level_name(computed), ", ", level_name(id), ">");
    } else if (const auto* window = node.as<Window>()) {
      call = str("pool<", window->pool.kind == PoolOp::Max ? "Max" : "Sum", ", ", level_name(computed), ", ",
                 level_name(id), ">");
    }
    pass_value(str("const auto f", id, " = ", call, "(job"), computed);
    held_[id] = str("f", id, "[at]");
  }

  void write_epilogue() {
    code_.line("template <class Job, class Sums>");
    code_.open("UPFUSE_INLINE void epilogue(const Job& job, const Sums& f", group_.anchor, ") const");
    held_[group_.anchor] = str("f", group_.anchor, "[at]");
    for (const NodeId id : choose_held()) {
      if (id != group_.anchor) write_step(id);
    }
    for (const auto& [gather, partials] : gathers_) {
      const auto& [member, reducer] = gather;
      pass_value(str("gather<", reducer_type(reducer), ", ", level_name(member), ">(job, ", writer_.write(partials)),
                 member);
    }
    for (size_t i = 0; i < kernel_.targets.size(); ++i) {
      const Destination& target = kernel_.targets[i];
      if (kernel_.problem.stores[i].level.reduced) {
        pass_value(str("store_reduced<", level_name(target.node), ">(job, ", writer_.write(target.buffer)),
                   target.node);
        continue;
      }
      const bool staged = i == 0 && schedule_.staging.channels > 0;
      const char* how = staged                                                     ? "Staging"
                        : kernel_.problem.stores[i].layout == Layout::ChannelsLast ? "true"
                                                                                   : "false";
      pass_value(str(staged ? "store_staged<" : "store_direct<", store_arguments(i), ", ", how, ">(job, ",
                     writer_.write(target.buffer)),
                 target.node);
    }
    code_.close();
  }

  void write_copier() {
    const Buffer& buffer = builder_.buffer(kernel_.targets.front().buffer);
    code_.line("template <class Job>");
    code_.open("UPFUSE_INLINE void copy_out(const Job& job) const");
    code_.line("copy_staged<", store_arguments(0), ", Staging>(job, ", buffer.name(), ");");
    code_.close();
  }

  PlanBuilder& builder_;
  const Graph& graph_;
  const TileKernel& kernel_;
  const Group& group_;
  const TileSchedule& schedule_;
  KernelWriter writer_;
  Code& code_;
  Place place_{"at.n", "at.c", "at.d", "at.h", "at.w"};
  std::vector<Level> levels_;
  Expression::Held held_;
  /// The partial results of each member and reducer.
  std::map<std::pair<NodeId, Reducer>, BufferId> gathers_;
  std::set<NodeId> computed_;
};

}  // namespace

Step& emit_tile(PlanBuilder& builder, const TileKernel& kernel) { return TileEmitter(builder, kernel).run(); }

}  // namespace upfuse::compiler
