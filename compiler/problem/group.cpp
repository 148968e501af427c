#include "compiler/problem/group.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace upfuse::compiler {

using namespace ir;

Triple Group::pool() const {
  Triple box{1, 1, 1};
  for (const auto& member : members) {
    for (size_t axis = 0; axis < 3; ++axis) box[axis] = std::lcm(box[axis], member.second.pool[axis]);
  }
  return box;
}

bool Group::reduces() const {
  return std::any_of(members.begin(), members.end(), [](const auto& member) { return member.second.reduced; });
}

bool Group::narrows() const {
  return std::any_of(members.begin(), members.end(), [](const auto& member) { return member.second.narrowed; });
}

bool Group::serves(NodeId id) const {
  return members.contains(id) ||
         std::any_of(statistics.begin(), statistics.end(), [&](const Group& group) { return group.serves(id); });
}

int own_cost(const Node& node) {
  if (const auto* pointwise = node.as<Pointwise>()) return pointwise->function->cost;
  return node.as<Convolution>() != nullptr || node.operands.empty() ? 0 : 1;
}

int64_t whole_row_pitch(int64_t cells) {
  constexpr uint64_t kStripCells = 16;
  return static_cast<int64_t>(std::max(kStripCells, std::bit_ceil(static_cast<uint64_t>(cells))));
}

}  // namespace upfuse::compiler
