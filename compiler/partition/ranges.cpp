#include "compiler/partition/ranges.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>

#include "ir/spec/limits.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

/// Their result's magnitude is at most the sum of their operands'. Those that saturate could leave it far below that.
constexpr std::array kSums{"add",  "sub",  "copy", "neg",       "abs",      "relu",
                           "silu", "mish", "gelu", "gelu_tanh", "hardswish"};
/// Their second operand scales the negative side.
constexpr std::array kSlopes{"leaky_relu", "elu"};

Bound number(double value) { return value == 0 ? Bound() : Bound{{{}, std::abs(value)}}; }

Bound operator+(Bound sum, const Bound& other) {
  for (const auto& [peaks, factor] : other) sum[peaks] += factor;
  return sum;
}

Bound operator*(const Bound& left, const Bound& right) {
  Bound product;
  for (const auto& [left_peaks, left_factor] : left) {
    for (const auto& [right_peaks, right_factor] : right) {
      std::multiset<int> peaks = left_peaks;
      peaks.insert(right_peaks.begin(), right_peaks.end());
      product[peaks] += left_factor * right_factor;
    }
  }
  return product;
}

bool is_usable(const Bound& bound) {
  constexpr size_t kMostTerms = 16;
  const auto is_plain = [](const auto& term) { return std::isnormal(static_cast<float>(term.second)); };
  return bound.size() <= kMostTerms && llvm::all_of(bound, is_plain);
}

/// How many elements of `all` there can be for each of `fewer`, at any dims.
double most_each(const Shape& all, const Shape& fewer) {
  double count = 1;
  for (size_t axis = 0; axis < all.size(); ++axis) {
    if (all[axis] == fewer[axis]) continue;
    count *= static_cast<double>(all[axis].is_fixed() ? all[axis].hint() / fewer[axis].hint() : kMaxAxis);
  }
  return std::min(count, static_cast<double>(kMaxElements));
}

/// What a norm's divisor is on its way from a sum of squares: the value is `v ^ power`, where `factor * v` is at least
/// the magnitude of each element of `subject` that it is broadcast to.
struct Spread {
  NodeId subject;
  double power, factor;
  /// If set, the subject is taken less its mean, as in this variance.
  std::optional<NodeId> variance = {};
  /// It has one channel for that many of the subject.
  int64_t channel_block = 1;
  /// Without one the norm makes NaN of the zeros that fill a stream's window, and F(4,3) would spread that.
  bool has_epsilon = false;
};

class Analysis {
 public:
  Analysis(const Graph& graph, std::map<NodeId, Bound> of_inputs) : graph_(graph), bounds_(std::move(of_inputs)) {}

  std::map<NodeId, Bound> run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].known_at_bind) continue;
      if (const std::optional<Spread> spread = spread_of(id)) spreads_.emplace(id, *spread);
      const std::optional<Bound> bound = bound_of(graph_[id]);
      if (bound && is_usable(*bound)) bounds_.emplace(id, *bound);
    }
    return std::move(bounds_);
  }

 private:
  /// A rounding to float16 may overflow, or lose all digits.
  [[nodiscard]] NodeId uncopied(NodeId id) const {
    return graph_[id].is("copy") && graph_[id].dtype != DType::Float16 ? uncopied(graph_[id].operands[0]) : id;
  }

  /// The operand, if the node repeats each of its channels so many times.
  [[nodiscard]] std::optional<NodeId> unrepeated(NodeId id, int64_t times) const {
    if (times == 1) return id;
    const Node& node = graph_[id];
    const auto* reindex = node.as<Reindex>();
    if (reindex == nullptr || node.rank() < 2 || !reindex->map.guards.empty()) return {};
    Shape expected = IndexMap::identity(node.shape).coordinates;
    expected[1] = floor_div(expected[1], times);
    return reindex->map.coordinates == expected ? std::optional(node.operands[0]) : std::nullopt;
  }

  [[nodiscard]] std::optional<Spread> spread_of_reduction(NodeId id, const Reduce& reduce) const {
    const NodeId x = graph_[id].operands[0];
    if (reduce.reducer == Reducer::Moments && reduce.field == 1)
      return Spread{x, 2, std::sqrt(most_each(graph_[x].shape, graph_[id].shape)), id, reduce.channel_block};
    const Node& terms = graph_[uncopied(x)];
    const bool are_squares = terms.is("mul") && terms.operands[0] == terms.operands[1] && terms.dtype != DType::Float16;
    if (reduce.reducer != Reducer::Sum || !are_squares) return {};
    return Spread{uncopied(terms.operands[0]), 2, 1, {}, reduce.channel_block};
  }

  [[nodiscard]] std::optional<Spread> spread_of(NodeId id) const {
    const Node& node = graph_[id];
    if (const auto* reduce = node.as<Reduce>()) return spread_of_reduction(id, *reduce);
    if (node.operands.empty() || !spreads_.contains(node.operands[0])) return {};
    Spread spread = spreads_.at(node.operands[0]);
    if (node.as<Reindex>() != nullptr) {
      const int64_t times = std::exchange(spread.channel_block, 1);
      return times > 1 && unrepeated(id, times) ? std::optional(spread) : std::nullopt;
    }
    const NodeId other = node.operands.back();
    const float value = graph_.constant_value(other).value_or(NAN);
    const auto* count = graph_[other].as<Extent>();
    if (node.is("sqrt") || node.is("rsqrt") || node.is("reciprocal")) {
      spread.power *= node.is("sqrt") ? 0.5 : node.is("rsqrt") ? -0.5 : -1;
    } else if (node.is("mul") && value > 0) {
      spread.factor *= std::pow(value, -1 / spread.power);
    } else if (node.is("div") && count != nullptr && spread.power > 0) {
      const Shape& all = graph_[spread.subject].shape;
      if (all.size() != node.shape.size() || count->size * elements(node.shape) != elements(all)) return {};
      spread.factor *= std::pow(most_each(all, node.shape), 1 / spread.power);
    } else if (uncopied(id) == id && !((node.is("add") || node.is("maximum")) && value >= 0 && spread.power > 0)) {
      return {};
    }
    spread.has_epsilon |= (node.is("add") || node.is("maximum")) && value > 0;
    return spread;
  }

  [[nodiscard]] bool is_subject(NodeId id, const Spread& spread) const {
    if (!spread.variance) return id == spread.subject;
    const Node& node = graph_[id];
    if (!node.is("sub") || node.operands[0] != spread.subject) return false;
    Node expected = graph_[*spread.variance];
    std::get<Reduce>(expected.detail).field = 0;
    const std::optional<NodeId> mean = unrepeated(node.operands[1], expected.as<Reduce>()->channel_block);
    return mean && describe(graph_[*mean]) == describe(expected);
  }

  [[nodiscard]] std::optional<Bound> bound_of_norm(const Node& node) const {
    for (size_t side = 0; side < (node.is("mul") ? 2 : node.is("div") ? 1 : 0); ++side) {
      const auto found = spreads_.find(node.operands[1 - side]);
      if (found == spreads_.end()) continue;
      const Spread& spread = found->second;
      if (spread.power == (node.is("mul") ? -1 : 1) && spread.channel_block == 1 && spread.has_epsilon &&
          is_subject(uncopied(node.operands[side]), spread))
        return number(spread.factor);
    }
    return {};
  }

  [[nodiscard]] Bound of_operand(NodeId id) const {
    return graph_[id].known_at_bind ? bound_of_constant(graph_, id) : bounds_.at(id);
  }

  [[nodiscard]] std::optional<Bound> bound_of(const Node& node) const {
    if (std::optional<Bound> own = bound_of_norm(node)) return own;
    const auto count = [&](const auto& test) { return llvm::count_if(node.operands, test); };
    const auto bounded = count([&](NodeId id) { return bounds_.contains(id); });
    if (bounded == 0 ||
        bounded + count([&](NodeId id) { return graph_[id].known_at_bind; }) < std::ssize(node.operands))
      return {};
    const auto is_among = [&](const auto& names) {
      return llvm::any_of(names, [&](const char* name) { return node.is(name); });
    };
    const Bound first = of_operand(node.operands[0]);
    if (const auto* reindex = node.as<Reindex>()) return first + number(reindex->map.fill);
    if (node.as<Window>() != nullptr) return first;
    // The product of two norms' bounds would be too far above its values.
    if (node.is("mul") && bounded == 1) return first * of_operand(node.operands[1]);
    if (is_among(kSlopes) && bounded == 1) return first * (number(1) + of_operand(node.operands[1]));
    if (node.as<Concat>() == nullptr && !is_among(kSums)) return {};
    Bound sum;
    for (const NodeId operand : node.operands) sum = sum + of_operand(operand);
    return sum;
  }

  const Graph& graph_;
  std::map<NodeId, Spread> spreads_;
  std::map<NodeId, Bound> bounds_;
};

/// `successors` has the node that replaces each state. If that only moves bounded values and state, then no run can
/// make the state larger than all of those values.
std::optional<Bound> bound_of_state(const Graph& graph, NodeId state, const std::map<NodeId, NodeId>& successors,
                                    const std::map<NodeId, Bound>& bounds) {
  Bound sum;
  bool has_norm = false;
  std::set<NodeId> seen;
  for (std::vector<NodeId> open{state}; !open.empty();) {
    const NodeId id = open.back();
    open.pop_back();
    if (!seen.insert(id).second) continue;
    const Node& node = graph[id];
    const auto* reindex = node.as<Reindex>();
    if (successors.contains(id)) {
      open.push_back(successors.at(id));
    } else if (node.known_at_bind) {
      sum = sum + bound_of_constant(graph, id);
    } else if (bounds.contains(id)) {
      sum = sum + bounds.at(id);
      has_norm = true;
    } else if (reindex != nullptr || node.as<Concat>() != nullptr || node.is("copy")) {
      if (reindex != nullptr) sum = sum + number(reindex->map.fill);
      open.insert(open.end(), node.operands.begin(), node.operands.end());
    } else {
      return {};
    }
  }
  return has_norm && is_usable(sum) ? std::optional(sum) : std::nullopt;
}

}  // namespace

std::map<NodeId, Bound> find_bounds(const Spec& spec, const Graph& graph) {
  std::map<NodeId, Bound> bounds = Analysis(graph, {}).run();
  if (!spec.has_closed_state) return bounds;
  std::map<NodeId, NodeId> successors;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* argument = graph[id].as<Argument>();
    if (argument == nullptr) continue;
    const auto state = std::ranges::find(spec.states, argument->value, &State::input);
    if (state != spec.states.end()) successors[id] = graph.outputs[state->output];
  }
  std::map<NodeId, Bound> of_states;
  for (const NodeId id : llvm::make_first_range(successors)) {
    if (const std::optional<Bound> bound = bound_of_state(graph, id, successors, bounds)) of_states[id] = *bound;
  }
  return Analysis(graph, std::move(of_states)).run();
}

Bound bound_of_constant(const Graph& graph, NodeId id) {
  const std::optional<float> value = graph.constant_value(id);
  return value ? number(std::isfinite(*value) ? *value : 0) : Bound{{{id}, 1}};
}

}  // namespace upfuse::compiler
