#include "compiler/kernels/parts/epilogue/epilogue_writer.h"

#include <llvm/ADT/STLExtras.h>

namespace upfuse::compiler {

using namespace ir;

void write_sizes(Code& code, const TileProblem& problem) {
  code.heading("Sizes.");
  code.line("using Operand = ", device_type(problem.dtype), ";");
  code.constants(
      {{"groups", problem.groups}, {"group_inputs", problem.group_inputs}, {"group_outputs", problem.group_outputs}});
  code.size_function("int", "batch", problem.batch.int_text());
  code.size_function("Int3", "output_size", extents_text(problem.output));
}

EpilogueWriter::EpilogueWriter(KernelWriter& writer, std::function<int64_t(const Level&)> vector_along_w)
    : writer_(writer), problem_(writer.problem()), graph_(problem_.graph), vector_along_w_(std::move(vector_along_w)) {
  writer.settings.heading("The shapes of the epilogue's values: see fragment.cuh.");
  for (const auto& [id, level] : problem_.group.members) {
    writer.computed.insert(id);
    if (llvm::is_contained(levels_, level)) continue;
    writer.settings.line("using Level", levels_.size(), " = Level<Int3", braced(level.pool), ", ",
                         bool_literal(!level.reduced), ", ", bool_literal(!level.narrowed), ", ",
                         vector_along_w_(level), ">;");
    levels_.push_back(level);
  }
}

Level EpilogueWriter::level_of(NodeId id) const {
  return problem_.group.members.contains(id) ? problem_.group.members.at(id) : Level();
}

std::string EpilogueWriter::level_name(NodeId id) const {
  return str("Level", llvm::find(levels_, level_of(id)) - levels_.begin());
}

std::string EpilogueWriter::destination(size_t result, int64_t along_channels, int64_t along_w) const {
  const View& view = problem_.results[result];
  const bool is_last = view.layout == Layout::ChannelsLast && view.whole[1] != 1;
  Triple before{}, borders{};
  for (size_t axis = 2, i = 5 - view.shape.size(); axis < view.shape.size(); ++axis, ++i)
    before[i] = view.start[axis].hint(), borders[i] = (view.whole[axis] - view.shape[axis]).hint();
  ensure(is_last || borders == Triple{}, "an epilogue leaves borders only with channels last");
  return str(level_name(graph_.outputs[result]), ", Destination<", view.whole[1], ", ", view.start[1], ", ",
             bool_literal(is_last), ", ", is_last ? along_channels : along_w,
             borders == Triple{} ? "" : str(", Int3", braced(before), ", Int3", braced(borders)), ">");
}

Sink EpilogueWriter::direct_store(size_t result, int64_t along_channels, int64_t along_w) {
  const NodeId id = graph_.outputs[result];
  const std::string step = level_of(id).reduced ? "store_reduced<" + level_name(id)
                                                : "store_direct<" + destination(result, along_channels, along_w);
  return {level_of(id).reduced ? Sink::Other : Sink::Direct, id,
          str(step, ">(job, ", writer_.write(problem_.buffer_of_result(result)))};
}

Sink EpilogueWriter::partial_reduction(const PartialReduction& reduction, size_t index, BufferId partials) {
  return {Sink::Reduction, reduction.member,
          str("store_partial_reduction<", reducer_type(reduction.reducer), ", ", level_name(reduction.member), ", ",
              index, ">(job, ", writer_.write(partials))};
}

bool EpilogueWriter::loads_tensor(NodeId id) const {
  const auto at_hand = llvm::make_first_range(held_);
  return !problem_.reads_of({id}, {at_hand.begin(), at_hand.end()}).operands.empty();
}

bool EpilogueWriter::reads_reduced(NodeId id) const {
  if (held_.contains(id)) return level_of(id).reduced;
  return own_.contains(id) && llvm::any_of(graph_[id].operands, [&](NodeId operand) { return reads_reduced(operand); });
}

/// True for a pointwise member that reads a tensor, and can take the registers of the members that it reads.
bool EpilogueWriter::loads_early(NodeId member) const {
  bool loads = false;
  for (const NodeId id : graph_[member].operands) {
    if (!own_.contains(id)) {
      loads |= loads_tensor(id);
    } else if (writer_.uses_of(id) > 1 || llvm::is_contained(graph_.outputs, id)) {
      return false;
    }
  }
  return loads && graph_[member].as<Pointwise>() != nullptr &&
         llvm::any_of(sinks_, [](const Sink& sink) { return sink.kind == Sink::Staged; });
}

/// The members that are kept in registers: a pointwise one is written into its reader's step if it has just one.
std::set<NodeId> EpilogueWriter::choose_held(const std::vector<NodeId>& members) const {
  using Reader = std::variant<NodeId, const Sink*>;
  std::map<NodeId, std::set<Reader>> readers;
  for (const Sink& sink : sinks_) readers[sink.value].insert(&sink);
  const auto stores_reduced = [&](const Reader& reader) {
    const auto* sink = std::get_if<const Sink*>(&reader);
    return sink != nullptr && (*sink)->kind != Sink::Reduction && level_of((*sink)->value).reduced;
  };
  std::set<NodeId> held;
  for (const NodeId id : llvm::reverse(members)) {
    // A value without channels is computed once, unless only its own store reads it.
    const bool is_shared = level_of(id).reduced && !llvm::all_of(readers[id], stores_reduced);
    if (graph_[id].as<Pointwise>() == nullptr || is_shared || readers[id].size() != 1 || loads_early(id))
      held.insert(id);
    for (const NodeId operand : graph_[id].operands)
      readers[operand].insert(held.contains(id) ? id : *readers[id].begin());
  }
  return held;
}

/// Ends a call with a lambda for the node's value.
std::string EpilogueWriter::element_of(NodeId id, const std::string& fragment) {
  fragments_[id] = fragment;
  return fragment + "[at]";
}

void EpilogueWriter::pass_value(const std::string& call, NodeId id, bool is_stored, bool is_staged) {
  Expression expression(writer_, {channel_span(channel_run_), width_span(vector_along_w_(level_of(id)))}, held_);
  if (is_staged && reads_reduced(id)) {
    for (const auto& [held, name] : fragments_) expression.hold(held, name + ".beside_reduced(at)");
  }
  for (const NodeId done : rounded_) expression.take_as_rounded(done);
  writer_.ops.open(call, ", [&](const Spot& at)");
  writer_.ops.close_with(expression.broadcast_value(id, place_of_spot(problem_.anchor().rank()), is_stored), ");");
}

void EpilogueWriter::write_step(NodeId id) {
  const Node& node = graph_[id];
  if (node.origin && std::exchange(commented_, node.origin.get()) != node.origin.get())
    writer_.ops.line("// ", node.origin->text);
  const NodeId computed = node.as<Pointwise>() != nullptr ? id : node.operands[0];
  const std::string levels = str(", ", level_name(computed), ", ", level_name(id), ">");
  std::string call = str(loads_early(id) ? "compute_early<" : "compute<", level_name(id), ">");
  if (const auto* reduce = node.as<Reduce>())
    call = str(reduce->axes[0] == 1 ? "reduce_channels<" : "reduce_row<", reducer_type(reduce->reducer), levels);
  if (const auto* window = node.as<Window>())
    call = str("pool<", window->pool.kind == PoolOp::Max ? "Max" : "Sum", levels);
  pass_value(str("const auto ", writer_.name_of(id), " = ", call, "(job"), computed, false);
  held_[id] = element_of(id, writer_.name_of(id));
  if (computed == id) rounded_.insert(id);
}

void EpilogueWriter::write(NodeId source, const std::vector<NodeId>& members, Expression::Held given,
                           const std::vector<Sink>& sinks, int64_t channel_run) {
  own_ = {members.begin(), members.end()};
  own_.insert(source);
  held_ = std::move(given);
  sinks_ = sinks;
  channel_run_ = channel_run;
  for (const NodeId id : choose_held(members)) write_step(id);
  for (Sink sink : sinks) {
    if (sink.kind == Sink::Direct && loads_tensor(sink.value))
      sink.call.insert(sink.call.find(">(job"), ", /*Ahead=*/32");
    pass_value(sink.call, sink.value, sink.kind != Sink::Reduction, sink.kind == Sink::Staged);
  }
}

void EpilogueWriter::write_function(const char* source, const std::vector<Sink>& sinks, int64_t channel_run,
                                    const std::vector<NodeId>& copied) {
  Code& ops = writer_.ops;
  ops.line("template <class Job, class Values>");
  ops.open("UPFUSE_INLINE void epilogue(const Job& job, const Values& ", source, ") const");
  Expression::Held given{{problem_.group.anchor, element_of(problem_.group.anchor, source)}};
  for (const NodeId& id : copied) {
    ops.line("const auto ", writer_.name_of(id), " = load_copied<", &id - copied.data(), ">(job);");
    given[id] = element_of(id, writer_.name_of(id));
  }
  std::vector<NodeId> members;
  llvm::append_range(members, llvm::make_first_range(problem_.group.members));
  std::erase(members, problem_.group.anchor);
  write(problem_.group.anchor, members, std::move(given), sinks, channel_run);
  ops.close();
  ops.line();
}

}  // namespace upfuse::compiler
