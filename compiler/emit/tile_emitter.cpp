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
    return vector_along_w(kernel_.problem, schedule_.cells, level.pool);
  }
  [[nodiscard]] static Span channel_span(int64_t vector) { return {{{"at.c", 1}}, "at.c_first", "at.c_lane", vector}; }
  [[nodiscard]] std::vector<Span> spans_of(const Level& level) const {
    return {channel_span(schedule_.channel_run), {{{"at.w", 1}}, "at.w_first", "at.w_lane", vector_of(level)}};
  }

  [[nodiscard]] std::string level_name(NodeId member) const {
    return str("Level", std::find(levels_.begin(), levels_.end(), group_.members.at(member)) - levels_.begin());
  }

  void write_levels() {
    for (const auto& [id, level] : group_.members) {
      if (std::count(levels_.begin(), levels_.end(), level) > 0) continue;
      levels_.push_back(level);
      code_.line("using ", level_name(id), " = Level<Int3", braced(level.pool), ", ", level.reduced ? "false" : "true",
                 ", ", vector_of(level), ">;");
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
    if (schedule_.uses_tensor_cores()) spans.push_back(channel_span(problem.input_vector));
    if (schedule_.mixes_groups && problem.group_inputs * problem.group_outputs == 1)
      spans.push_back(channel_span(schedule_.channel_run));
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
    constexpr NodeId kStore = -1;
    std::map<NodeId, std::set<std::pair<NodeId, NodeId>>> readers;
    for (const BufferId target : kernel_.targets) readers[builder_.buffer(target).node].insert({kStore, target});
    std::set<NodeId> held;
    for (const auto& [id, level] : llvm::reverse(group_.members)) {
      if (graph_[id].as<Pointwise>() == nullptr || level.reduced || readers[id].size() != 1) held.insert(id);
      for (const NodeId operand : graph_[id].operands) {
        readers[operand].insert(held.contains(id) ? std::pair(id, id) : *readers[id].begin());
      }
    }
    return held;
  }

  void write_step(NodeId id) {
    const Node& node = graph_[id];
    const NodeId computed = node.as<Pointwise>() != nullptr ? id : node.operands[0];
    std::string call = str("compute<", level_name(id), ">");
    if (const auto* reduce = node.as<Reduce>()) {
      call =
          str("reduce_channels<", reducer_type(reduce->reducer), ", ", level_name(computed), ", ", level_name(id), ">");
    } else if (const auto* window = node.as<Window>()) {
      call = str("pool<", window->pool.kind == PoolOp::Max ? "Max" : "Sum", ", ", level_name(computed), ", ",
                 level_name(id), ">");
    }
    code_.open("const auto f", id, " = ", call, "(job, [&](const Spot& at)");
    Expression expression(writer_, spans_of(group_.members.at(computed)), held_);
    return_value(expression, computed, ");");
    held_[id] = str("f", id, "[at]");
  }

  void write_epilogue() {
    code_.line("template <class Job, class Sums>");
    code_.open("UPFUSE_INLINE void epilogue(const Job& job, const Sums& f", group_.anchor, ") const");
    held_[group_.anchor] = str("f", group_.anchor, "[at]");
    for (const NodeId id : choose_held()) {
      if (id != group_.anchor) write_step(id);
    }
    for (const BufferId target : kernel_.targets) {
      const Buffer buffer = builder_.buffer(target);
      const bool staged = target == kernel_.targets.front() && schedule_.staging.channels > 0;
      const char* how = staged ? "Staging" : buffer.layout == Layout::ChannelsLast ? "true" : "false";
      code_.open(staged ? "store_staged<" : "store_direct<", level_name(buffer.node), ", ", how, ">(job, ",
                 writer_.write(target), ", [&](const Spot& at)");
      Expression expression(writer_, spans_of(group_.members.at(buffer.node)), held_);
      return_value(expression, buffer.node, ");");
    }
    code_.close();
  }

  void write_copier() {
    const Buffer& buffer = builder_.buffer(kernel_.targets.front());
    code_.line("template <class Job>");
    code_.open("UPFUSE_INLINE void copy_out(const Job& job) const");
    code_.line("copy_staged<", level_name(buffer.node), ", Staging>(job, ", buffer.name(), ");");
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
  std::set<NodeId> computed_;
};

}  // namespace

Step& emit_tile(PlanBuilder& builder, const TileKernel& kernel) { return TileEmitter(builder, kernel).run(); }

}  // namespace upfuse::compiler
