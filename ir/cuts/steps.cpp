#include "ir/cuts/steps.h"

#include <llvm/ADT/STLExtras.h>

#include <map>
#include <numeric>
#include <set>

#include "ir/cuts/needs.h"
#include "ir/cuts/parts.h"

namespace upfuse::ir {
namespace {

/// Whether the later steps may take their edges as closed state, though the first has written them. They crop away the
/// padding at the start, so their bounds hold only for values that no padding reaches.
bool has_closed_edges(const Needs& needs) {
  std::set<ValueId> padded;
  for (const Op& op : needs.sized.ops) {
    const auto* shift = std::get_if<ShiftOp>(&op.detail);
    const bool pads = (shift != nullptr && !shift->only_crops) || std::holds_alternative<PoolOp>(op.detail);
    // A convolution's result has no bound.
    if (!convolves(op) && (pads || llvm::any_of(op.operands(), [&](ValueId id) { return padded.contains(id); })))
      padded.insert(op.result);
  }
  return llvm::none_of(needs.layers,
                       [&](const auto& each) { return each.second.edge > 0 && padded.contains(each.first); });
}

class StepWriter {
 public:
  /// `whole` is the spec itself, if the inputs may end within the step.
  StepWriter(const Needs& needs, const Cuts& cuts, int64_t chunk, std::optional<int64_t> first_advance,
             const Spec* whole)
      : needs_(needs),
        cuts_(cuts),
        chunk_(chunk),
        first_advance_(first_advance),
        whole_(whole),
        lead_(round_up(needs.overshoot, cuts.step)),
        dtypes_(storage_of(needs.sized)),
        spec_(needs.sized),
        inputs_(spec_.with_role(Value::Input)) {
    spec_.ops.clear();
    spec_.dim_hints[cuts.dim] = lead_ + first_advance.value_or(chunk) + cuts.after;
    for (const Op& op : needs.sized.ops) {
      for (const ValueId id : op.operands()) ++readers_[id];
    }
  }

  Step write() {
    const Interval given = in_this_step(needs_.inputs, cuts_.step);
    for (const ValueId id : inputs_) {
      if (cuts_.tracks[id].axis >= 0) windows_[id] = resized(id, cuts_.tracks[id].axis, given);
    }
    for (const Op& op : needs_.sized.ops) needs_.layers.contains(op.result) ? add_layer(op) : spec_.ops.push_back(op);
    Ints starts;
    for (Output& output : std::span(spec_.outputs).first(needs_.sized.outputs.size())) {
      const Window& window = windows_.at(output.value);
      output.value = window.value;
      starts.push_back(window.interval.start);
    }
    Spec part = part_of(spec_, inputs_, spec_.outputs);
    part.has_closed_state = has_closed_edges(needs_);
    for (const State& state : spec_.states)
      part.states.push_back({static_cast<ValueId>(llvm::find(inputs_, state.input) - inputs_.begin()), state.output});
    return {std::move(part), first_advance_.value_or(chunk_), given.start, starts, lead_};
  }

 private:
  struct Window {
    ValueId value;
    int axis;
    Interval interval;
    /// The next convolution does not share a chain with those before it, and so is free to compute less.
    bool starts_a_chain = false;
    /// Only moves lie between. Cropped, a padding among them is none along the axis.
    bool follows_an_edge = false;
  };

  /// The first step has all that comes before those of the next.
  [[nodiscard]] Interval in_this_step(const Interval& usual, int64_t per_step) const {
    return first_advance_ ? Interval{0, usual.end + (*first_advance_ - chunk_) / cuts_.step * per_step} : usual;
  }

  Window resized(ValueId id, int axis, const Interval& interval) {
    spec_.values[id].shape[axis] = interval.length();
    return {id, axis, interval};
  }

  Window add_value(const Window& like, const Interval& interval) {
    spec_.values.push_back({spec_.values[like.value].name, Value::Result, spec_.values[like.value].shape});
    return resized(static_cast<ValueId>(spec_.values.size() - 1), like.axis, interval);
  }

  /// With zeros where the window has nothing.
  Window taken(const Window& window, const Interval& interval) {
    if (interval == window.interval) return window;
    ShiftOp shift{Shape(spec_.values[window.value].shape.size())};
    shift.offsets[window.axis] = interval.start - window.interval.start;
    shift.only_crops = interval.start >= window.interval.start && interval.end <= window.interval.end;
    const Window part = add_value(window, interval);
    spec_.ops.push_back({shift.only_crops ? "slice" : "pad", window.value, part.value, shift});
    return part;
  }

  /// The window of `id` as the op sees it: with its padding from where the value ends.
  Window ended(ValueId id, const Window& window, const Op& op) {
    const int64_t length = window.interval.length();
    const Size end = whole_->values[id].shape[window.axis].with_dims(
                         Shape(spec_.dim_hints.size(), Size::dim(cuts_.dim, spec_.dim_hints[cuts_.dim]))) -
                     cuts_.place(id, lead_);
    const Window inside = add_value(window, window.interval), padded = add_value(window, window.interval);
    // Nothing depends on a window that starts beyond the end.
    spec_.values[inside.value].shape[window.axis] = max(1, min(end - window.interval.start, length));
    ShiftOp shift{Shape(spec_.values[window.value].shape.size())};
    spec_.ops.push_back({"slice", window.value, inside.value, shift});
    shift.only_crops = false;
    shift.boundary = needs_.layers.at(op.result).dependence.boundary;
    if (const auto* own = std::get_if<ShiftOp>(&op.detail)) shift.fill = own->fill;
    spec_.ops.push_back({"pad", inside.value, padded.value, shift});
    return padded;
  }

  /// What the op reads and gives. Both keep the relation that they have in the whole spec, so it is the same op.
  [[nodiscard]] std::pair<Interval, Interval> fitted(const Op& op, std::span<const ValueId> operands,
                                                     const Interval& wanted) const {
    const Needs::Layer& layer = needs_.layers.at(op.result);
    const Dependence& dependence = layer.dependence;
    const int64_t common = std::gcd(dependence.reach.up, dependence.reach.down);
    const int64_t up = dependence.reach.up / common, down = dependence.reach.down / common;
    const auto size_of = [&](ValueId id) { return needs_.sized.values[id].shape[cuts_.tracks[id].axis].hint(); };
    const int64_t inputs = size_of(operands[0]), results = size_of(op.result);
    const bool crops =
        layer.ends_a_chain && !convolves(op) && read_for(dependence.reach, wanted) == wanted && up == down;
    Interval held = crops ? wanted : windows_.at(operands[0]).interval;
    for (const ValueId id : operands) {
      const Interval& own = windows_.at(id).interval;
      held = {std::max(held.start, own.start), std::min(held.end, own.end)};
    }
    const int64_t first = std::min(floor_div(held.start, down), floor_div(wanted.start, up));
    if (dependence.boundary == Boundary::Reflect) {
      const int64_t padding = std::abs(dependence.reach.first) + std::abs(results * down - inputs);
      held.end = std::max(held.end, first * down + padding + std::abs(dependence.reach.last) + 1);
    }
    const int64_t last = std::max(ceil_div(held.end - inputs, down), ceil_div(wanted.end - results, up));
    return {{first * down, inputs + last * down}, {first * up, results + last * up}};
  }

  void add_layer(Op op) {
    const ValueId id = op.result;
    const Needs::Layer& layer = needs_.layers.at(id);
    const Interval needed = in_this_step(layer.needed, cuts_.tracks[id].per_step);
    const Interval computed{needed.start + (first_advance_ ? 0 : layer.edge), needed.end};
    std::vector<ValueId> operands = op.operands();
    std::erase_if(operands, [&](ValueId operand) { return !windows_.contains(operand); });
    const auto [read, given] = operands.empty() ? std::pair(computed, computed) : fitted(op, operands, computed);
    const bool starts_a_chain = layer.dependence.reach.up != layer.dependence.reach.down ||
                                (windows_.contains(op.input) && windows_.at(op.input).starts_a_chain);
    const bool follows_an_edge = only_moves(op) && windows_.contains(op.input) && windows_.at(op.input).follows_an_edge;
    op.for_each_read([&, interval = read](ValueId& operand) {
      if (!windows_.contains(operand)) return;
      const Window part = taken(windows_.at(operand), interval);
      operand = (whole_ != nullptr && layer.pads_the_end ? ended(operand, part, op) : part).value;
    });
    spec_.ops.push_back(op);
    Window window = resized(id, cuts_.tracks[id].axis, given);
    const bool trims = convolves(op) ? starts_a_chain || layer.ends_a_chain : follows_an_edge;
    if (trims) window = taken(window, computed);
    window.follows_an_edge = follows_an_edge && only_moves(op);
    window.starts_a_chain = starts_a_chain && !convolves(op) && readers_[id] == 1;
    if (layer.edge > 0) window = with_edge(id, taken(window, computed), layer.edge);
    windows_[id] = window;
  }

  Window with_edge(ValueId id, Window window, int64_t edge) {
    const auto [start, end] = window.interval;
    const ValueId old = add_value(window, {start - edge, start}).value;
    spec_.values[old].role = Value::Input;
    spec_.values[old].dtype = dtypes_[id];
    inputs_.push_back(old);
    const Window fresh = window;
    if (!first_advance_) {
      const Window both = add_value(window, {start - edge, end});
      spec_.ops.push_back({"cat", old, both.value, CatOp{{old, window.value}, window.axis}});
      window = both;
    }
    spec_.states.push_back({old, static_cast<int>(spec_.outputs.size())});
    add_output(spec_, taken(end - edge >= start ? fresh : window, {end - edge, end}).value, dtypes_[id], spec_.outputs);
    window.starts_a_chain = window.follows_an_edge = true;
    return window;
  }

  const Needs& needs_;
  const Cuts& cuts_;
  int64_t chunk_;
  std::optional<int64_t> first_advance_;
  const Spec* whole_;
  int64_t lead_;
  std::vector<DType> dtypes_;
  /// The values keep their ids, and new ones follow.
  Spec spec_;
  std::vector<ValueId> inputs_;
  std::map<ValueId, int> readers_;
  /// For each value of the whole spec that has the axis.
  std::map<ValueId, Window> windows_;
};

}  // namespace

Steps find_steps(const Spec& spec, const Cuts& cuts, const StepRequest& request) {
  const Needs needs = find_needs(spec, cuts, request);
  const int64_t least = round_up(std::max({needs.earliest, cuts.step, cuts.shortest - cuts.after}), cuts.step);
  const int64_t first_advance = cuts.last_cut(round_up(least + cuts.after, request.chunk));
  const auto layers = llvm::make_second_range(needs.layers);
  const bool pads = llvm::any_of(layers, [](const Needs::Layer& layer) { return layer.pads_the_end; });
  // Without edges the whole spec does as well, and keeps its chains.
  const bool ends =
      !pads || (needs.can_end && llvm::any_of(layers, [](const Needs::Layer& layer) { return layer.edge > 0; }));
  Steps steps{{}, needs.earliest, ends};
  steps.list.push_back(StepWriter(needs, cuts, request.chunk, first_advance, ends ? &spec : nullptr).write());
  steps.list.push_back(StepWriter(needs, cuts, request.chunk, {}, nullptr).write());
  if (ends && pads) steps.list.push_back(StepWriter(needs, cuts, request.chunk, {}, &spec).write());
  return steps;
}

}  // namespace upfuse::ir
