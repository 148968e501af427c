#include "ir/graph/index_map.h"

#include <llvm/ADT/STLExtras.h>

#include <bit>

namespace upfuse::ir {
namespace {

Size flat_index(const Shape& coordinates, const Shape& shape) {
  Size index = 0;
  Size stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride = stride * shape[axis])
    index = index + coordinates[axis] * stride;
  return index;
}

}  // namespace

IndexMap IndexMap::identity(const Shape& shape) {
  IndexMap map;
  for (int axis = 0; axis < std::ssize(shape); ++axis) map.coordinates.push_back(Size::coordinate(axis, shape[axis]));
  return map;
}

void IndexMap::extend(int axis, const Size& length, Boundary boundary) {
  const Size wanted = coordinates[axis];
  if (boundary == Boundary::Constant) require(wanted, length);
  coordinates[axis] = boundary == Boundary::Reflect ? min(max(wanted, 0 - wanted), (length - 1) * 2 - wanted)
                                                    : min(max(wanted, 0), length - 1);
}

void IndexMap::require(const Size& value, const Size& limit) {
  const bool always = value.range().low >= 0 && (limit - value).range().low > 0;
  if (!always && !llvm::is_contained(guards, Guard{value, limit})) guards.push_back({value, limit});
}

std::optional<Shape> IndexMap::crop_offsets(const Shape& shape) const {
  if (!guards.empty() || coordinates.size() != shape.size()) return {};
  Shape offsets;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (offsets.emplace_back(coordinates[axis] - Size::coordinate(axis, shape[axis])).has_coordinates()) return {};
  }
  return offsets;
}

bool IndexMap::keeps_order(const Shape& operand, const Shape& result) const {
  return guards.empty() && elements(operand) == elements(result) &&
         flat_index(coordinates, operand) == flat_index(identity(result).coordinates, result);
}

int64_t IndexMap::operations() const {
  int64_t count = 0;
  for (const Size& coordinate : coordinates) count += coordinate.operations();
  for (const Guard& guard : guards) count += 1 + guard.value.operations();
  return count;
}

std::optional<IndexMap> compose(const IndexMap& outer, const IndexMap& inner) {
  const bool fills_differ = std::bit_cast<uint32_t>(outer.fill) != std::bit_cast<uint32_t>(inner.fill);
  if (!outer.guards.empty() && !inner.guards.empty() && fills_differ) return {};
  IndexMap map{{}, outer.guards, outer.guards.empty() ? inner.fill : outer.fill};
  for (const Size& coordinate : inner.coordinates)
    map.coordinates.push_back(coordinate.with_coordinates(outer.coordinates));
  for (const IndexMap::Guard& guard : inner.guards)
    map.require(guard.value.with_coordinates(outer.coordinates), guard.limit);
  return map;
}

}  // namespace upfuse::ir
