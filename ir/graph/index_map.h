#pragma once

#include "ir/spec/spec.h"

namespace upfuse::ir {

/// Says where each element of a result comes from. Every op that only moves data is one of these.
/// Its formulas are of the result's coordinates.
struct IndexMap {
  /// Holds where `value` is not negative and is below `limit`.
  struct Guard {
    Size value, limit;
    friend bool operator==(const Guard&, const Guard&) = default;
  };

  /// For each axis of the operand, the place to read. It always lies inside, so a load needs no test.
  Shape coordinates;
  /// Where one of them does not hold, the result is `fill`.
  std::vector<Guard> guards = {};
  float fill = 0;

  static IndexMap identity(const Shape& shape);
  /// The shapes have equally many elements.
  static IndexMap reshape(const Shape& operand, const Shape& result);

  /// Lets the coordinate of `axis` stray beyond the operand's `length`, where `boundary` says what is read.
  void extend(int axis, const Size& length, Boundary boundary);
  /// Adds a guard, unless it always holds.
  void require(const Size& value, const Size& limit);

  /// Where the box starts, if the map only cuts a box of `shape` out.
  [[nodiscard]] std::optional<Shape> crop_offsets(const Shape& shape) const;
  /// Whether it keeps all elements in their order, as a reshape does.
  [[nodiscard]] bool keeps_order(const Shape& operand, const Shape& result) const;
  /// What it takes to work out for one element.
  [[nodiscard]] int64_t operations() const;
};

/// One map that reads what `outer` would read of the result of `inner`. Empty if they fill with different numbers.
std::optional<IndexMap> compose(const IndexMap& outer, const IndexMap& inner);

}  // namespace upfuse::ir
