#include "runtime/pieces/view.h"

#include <llvm/ADT/STLExtras.h>

#include "ir/text.h"

namespace upfuse::runtime {
namespace {

struct Level {
  int64_t count, target_stride, source_stride;
};

void add_each(Copy copy, std::span<const Level> levels, std::vector<Copy>& copies) {
  if (levels.empty()) return copies.push_back(copy);
  for (int64_t i = 0; i < levels.back().count; ++i) {
    add_each(copy, levels.first(levels.size() - 1), copies);
    copy.target += levels.back().target_stride;
    copy.source += levels.back().source_stride;
  }
}

}  // namespace

View View::dense(void* data, const Extents& shape, DType dtype, Layout layout, bool is_on_host) {
  View view{static_cast<char*>(data), shape, shape, static_cast<int64_t>(size_of(dtype)), is_on_host};
  int64_t stride = view.element_bytes;
  const auto place = [&](size_t axis) { view.strides[axis] = std::exchange(stride, stride * shape[axis]); };
  const bool has_channels_last = layout == Layout::ChannelsLast && shape.size() > 2;
  if (has_channels_last) place(1);
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (axis != 1 || !has_channels_last) place(axis);
  }
  return view;
}

int64_t View::bytes() const { return product(shape) * element_bytes; }

View View::narrowed(int axis, int64_t start, int64_t length) const {
  View part = *this;
  if (axis < 0) return part;
  ensure(start >= 0 && length >= 0 && start + length <= shape[axis], "a piece lies outside its tensor");
  if (data != nullptr) part.data += start * strides[axis];
  part.shape[axis] = length;
  return part;
}

View View::from(int axis, int64_t start) const { return narrowed(axis, start, shape[axis] - start); }

View View::zeros() const { return {nullptr, shape, Extents(shape.size()), element_bytes, is_on_host}; }

void add_copies(const View& target, const View& source, std::vector<Copy>& copies) {
  // The driver's limit.
  constexpr int64_t kLongestPitch = INT32_MAX;
  ensure(target.shape == source.shape, "a piece does not fit its place");
  if (target.bytes() == 0) return;
  llvm::SmallVector<Level, ir::kMaxRank + 1> axes, levels;
  for (size_t axis = 0; axis < target.shape.size(); ++axis) {
    if (target.shape[axis] > 1) axes.push_back({target.shape[axis], target.strides[axis], source.strides[axis]});
  }
  llvm::sort(axes, [](const Level& a, const Level& b) { return a.target_stride < b.target_stride; });
  levels.push_back({target.element_bytes, 1, source.data != nullptr ? 1 : 0});
  for (const Level& axis : axes) {
    Level& inner = levels.back();
    if (axis.target_stride == inner.count * inner.target_stride &&
        axis.source_stride == inner.count * inner.source_stride) {
      inner.count *= axis.count;
    } else {
      levels.push_back(axis);
    }
  }
  Copy copy{target.data, source.data, levels[0].count, 1, 0, 0};
  const auto rows_of = [&](const Level& level) {
    return std::max(level.target_stride, level.source_stride) <= kLongestPitch ? level.count : 0;
  };
  auto* const longest = std::max_element(levels.begin() + 1, levels.end(),
                                         [&](const Level& a, const Level& b) { return rows_of(a) < rows_of(b); });
  if (longest != levels.end() && rows_of(*longest) > 0) {
    copy = {copy.target, copy.source, copy.bytes, longest->count, longest->target_stride, longest->source_stride};
    levels.erase(longest);
  }
  add_each(copy, std::span<const Level>(levels).subspan(1), copies);
}

}  // namespace upfuse::runtime
