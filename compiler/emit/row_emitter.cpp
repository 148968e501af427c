#include <algorithm>

#include "compiler/emit/emitters.h"
#include "compiler/emit/expression.h"
#include "compiler/schedule/row_schedule.h"
#include "ir/storage.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

/// Writes one row kernel. It walks the anchor's operand, or else partial results that an earlier step has stored.
class RowEmitter {
 public:
  RowEmitter(PlanBuilder& builder, const Group& group, std::optional<BufferId> partials, bool may_split = true)
      : builder_(builder), graph_(builder.graph()), group_(group), partials_(partials), writer_(builder) {
    const Node& anchor = graph_[group.anchor];
    const std::vector<BufferId> sources =
        partials ? std::vector{*partials} : builder.sources_of(anchor.operands).buffers;
    shape_ = partials ? builder.buffer(*partials).shape : graph_[anchor.operands[0]].shape;
    layout_ = sources.empty() ? Layout::Contiguous : builder.buffer(sources[0]).layout;
    Size run = 1;
    for (const int axis : memory_order(anchor.rank(), layout_)) {
      // A block of channels makes axis 1 both kept and reduced.
      const Size& kept = anchor.shape[axis];
      const Size reduced = kept == 1 ? shape_[axis] : kept == shape_[axis] ? 1 : floor_div(shape_[axis], kept.hint());
      if (kept != 1) {
        kept_.push_back({axis, kept, reduced.hint()});
        run = 1;
        run_.clear();
      }
      if (reduced != 1) {
        reduced_.push_back({axis, reduced});
        problem_.length = problem_.length * reduced;
        run_.push_back(reduced_.back());
        run = run * reduced;
      }
    }
    const auto is_element = [](const auto& member) { return !member.second.reduced; };
    problem_ = {elements(anchor.shape), problem_.length, run,
                partials ? 16 : static_cast<int64_t>(size_of(builder.spec().dtype)),
                may_split && std::none_of(group.members.begin(), group.members.end(), is_element) && !reduced_.empty()};
    schedule_ = schedule_rows(problem_, builder.plan().target);
  }

  [[nodiscard]] bool splits() const { return schedule_.parts > 1; }

  /// The first of two kernels: each part of a row leaves its reducer's state.
  BufferId emit_parts() {
    const Node& anchor = graph_[group_.anchor];
    Buffer buffer{Buffer::Temporary, 0, group_.anchor, anchor.shape, DType::Float32, Layout::Contiguous};
    const std::vector<int>& axes = anchor.as<Reduce>()->axes;
    const int axis = axes.empty() ? 1 : axes.back();
    buffer.shape[axis] = buffer.shape[axis] * schedule_.parts;
    buffer.floats_per_element = state_floats(anchor.as<Reduce>()->reducer);
    const BufferId id = builder_.add(buffer);
    begin();
    const std::string state = reduce(group_.anchor);
    Place first = result_place();
    if (first[axis] != "0") first[axis] += str(" * ", schedule_.parts);
    writer_.code().line("row.store_part(", writer_.write(id), ", ", Expression::offset(buffer, first), ", ",
                        strides_of(buffer.shape, buffer.layout)[axis], ", ", state, ");");
    computed_.insert(group_.anchor);
    end();
    return id;
  }

  void emit_whole(const std::vector<Destination>& targets) {
    begin();
    Code& code = writer_.code();
    Expression per_row(writer_, {}, {});
    for (const auto& [id, level] : group_.members) {
      computed_.insert(id);
      if (!level.reduced) continue;
      if (const auto* reduction = graph_[id].as<Reduce>()) {
        const std::string state = reduce(id);
        code.line("const float v", id, " = ", state, ".field(", reduction->field, ");");
        held_[id] = str("v", id);
        per_row.hold(id, held_[id]);
      } else {
        held_[id] = per_row.value(id, result_place());
      }
    }
    for (const Destination& destination : targets) {
      const BufferId target = destination.buffer;
      const Buffer buffer = builder_.buffer(target);
      if (group_.members.at(buffer.node).reduced) {
        code.line("row.store_result(", writer_.write(target), " + ", Expression::offset(buffer, result_place()), ", ",
                  held_.at(buffer.node), ");");
        continue;
      }
      const bool same_order = strides_of(buffer.shape, buffer.layout) == strides_of(shape_, layout_);
      code.open("row.store_elements<", same_order ? schedule_.vector : 1, ">(", writer_.write(target),
                ", [&](Index first, int lane, i64& offset)");
      return_element([&](Expression& expression, const Place& place) {
        code.line("offset = ", Expression::offset(buffer, place), ";");
        return expression.value(buffer.node, place);
      });
    }
    end();
  }

 private:
  void begin() {
    Code& code = writer_.code();
    code.line("using Index = ", builder_.index_type(max(problem_.rows, problem_.length)), ";");
    writer_.constants("int", {{"threads", str(schedule_.threads)},
                              {"lanes", str(schedule_.lanes)},
                              {"vector", str(schedule_.vector)},
                              {"parts", str(schedule_.parts)},
                              {"steps", str(schedule_.steps)}});
    writer_.constants("bool", {{"rows_adjoin", schedule_.rows_adjoin ? "true" : "false"}});
    writer_.size_function("Index", "rows", problem_.rows.text());
    writer_.size_function("Index", "length", problem_.length.text());
    code.line();
    code.open("UPFUSE_INLINE void run() const");
    code.line("const Row<Kernel> row(*this);");
    row_place_.assign(shape_.size(), "0");
    decode_index(code, kept_, {{}, "row.index", "0"}, "r", row_place_);
  }

  void end() {
    writer_.code().close();
    const Size blocks = ceil_div(problem_.rows, schedule_.threads / schedule_.lanes) * schedule_.parts;
    const int64_t shared_bytes = schedule_.lanes > 1 ? schedule_.threads * 16 : 0;
    Step& step =
        writer_.finish({"rows", {"row_kernel.cuh"}, "k.run();"}, {"", "", blocks, schedule_.threads, shared_bytes},
                       {computed_.begin(), computed_.end()});
    step.notes.push_back(str(problem_.rows, " rows of ", problem_.length, partials_ ? " partial results" : " elements",
                             ", ", schedule_.lanes, " threads to a row",
                             splits() ? str(" in each of ", schedule_.parts, " parts") : ""));
  }

  [[nodiscard]] Place result_place() const {
    Place place = row_place_;
    for (const Loop& loop : kept_) {
      if (loop.scale > 1) place[loop.axis] = str("(", place[loop.axis], " / ", loop.scale, ")");
    }
    return place;
  }

  /// The body of a lambda over a row's elements, and the end of the call that takes it.
  void return_element(const std::function<std::string(Expression&, const Place&)>& value) {
    Code& code = writer_.code();
    Span span{{}, "first", "lane", schedule_.vector};
    Place place = row_place_;
    decode_index(code, reduced_, span, "x", place);
    const Shape strides = strides_of(shape_, layout_);
    for (const Loop& loop : run_) span.terms.emplace_back(place[loop.axis], strides[loop.axis]);
    if (problem_.run != problem_.length) span.first = str("first % Index(", problem_.run.text(), ")");
    // A block of channels starts at the row's own.
    if (!run_.empty() && row_place_[run_[0].axis] != "0")
      span.first += str(" + i64(", row_place_[run_[0].axis], ") * ", strides[run_[0].axis]);
    Expression expression(writer_, {span}, held_);
    const std::string result = value(expression, place);
    code.line("return ", result, ";");
    code.close(");");
    computed_.insert(expression.computed().begin(), expression.computed().end());
  }

  /// The name of the reducer that has taken the node's row. Its fields share one pass.
  std::string reduce(NodeId id) {
    const Node& node = graph_[id];
    const char* type = reducer_type(node.as<Reduce>()->reducer);
    const auto [known, is_new] = states_.try_emplace({node.operands[0], type}, str("state", id));
    if (!is_new) return known->second;
    writer_.code().open("const ", type, " ", known->second, " = row.reduce<", type, ">([&](Index first, int lane)");
    return_element([&](Expression& expression, const Place& place) {
      if (!partials_) return expression.value(node.operands[0], place);
      return str("load_partial<", type, ">(", writer_.read(*partials_), ", ",
                 Expression::offset(builder_.buffer(*partials_), place), ")");
    });
    return known->second;
  }

  PlanBuilder& builder_;
  const Graph& graph_;
  const Group& group_;
  std::optional<BufferId> partials_;
  KernelWriter writer_;
  Shape shape_;
  Layout layout_;
  /// `run_` is the reduced loops that are fastest in memory.
  std::vector<Loop> kept_, reduced_, run_;
  RowProblem problem_{1, 1, 1, 0, false};
  RowSchedule schedule_;
  Place row_place_;
  Expression::Held held_;
  std::map<std::pair<NodeId, std::string>, std::string> states_;
  std::set<NodeId> computed_;
};

}  // namespace

void emit_rows(PlanBuilder& builder, const Group& group, const std::vector<Destination>& targets) {
  const auto gathered = builder.partials.find(group.anchor);
  RowEmitter first(builder, group, gathered != builder.partials.end() ? std::optional(gathered->second) : std::nullopt);
  if (first.splits()) {
    RowEmitter(builder, group, first.emit_parts(), false).emit_whole(targets);
  } else {
    first.emit_whole(targets);
  }
}

}  // namespace upfuse::compiler
