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

std::vector<size_t> long_axes(const Shape& shape) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

}  // namespace

IndexMap IndexMap::identity(const Shape& shape) {
  IndexMap map;
  for (int axis = 0; axis < std::ssize(shape); ++axis) map.coordinates.push_back(Size::coordinate(axis, shape[axis]));
  return map;
}

// Axes are taken in the shortest runs that have equally many elements on both sides, which keeps formulas short.
IndexMap IndexMap::reshape(const Shape& operand, const Shape& result) {
  const std::vector<size_t> sources = long_axes(operand);
  const std::vector<size_t> targets = long_axes(result);
  IndexMap map{Shape(operand.size())};
  for (size_t source = 0, target = 0; source < sources.size();) {
    const size_t first = source;
    Size read = operand[sources[source++]];
    Size written = 1;
    Size index = 0;
    while (read != written && (source < sources.size() || target < targets.size())) {
      if (target == targets.size() || (source < sources.size() && read.hint() < written.hint())) {
        read = read * operand[sources[source++]];
        continue;
      }
      const size_t axis = targets[target++];
      written = written * result[axis];
      index = index * result[axis] + Size::coordinate(static_cast<int>(axis), result[axis]);
    }
    for (size_t i = source - 1; i > first; --i) {
      const Size outer = quotient(index, operand[sources[i]]);
      map.coordinates[sources[i]] = index - outer * operand[sources[i]];
      index = outer;
    }
    map.coordinates[sources[first]] = index;
  }
  return map;
}

void IndexMap::extend(int axis, const Size& length, Boundary boundary) {
  const Size wanted = coordinates[axis];
  if (boundary == Boundary::Circular) {
    const auto is_positive = [](const Size& size) { return min(max(size, 0), 1); };
    coordinates[axis] = wanted + (is_positive(0 - wanted) - is_positive(wanted + 1 - length)) * length;
    return;
  }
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
