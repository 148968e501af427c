#include "compiler/tiles/tiles.h"

#include <algorithm>
#include <numeric>

namespace upfuse::compiler {
namespace {

/// Offsets along one axis that a single stretch of the patch serves: `base + step * shift`.
struct Stretch {
  int64_t base;
  Ints shifts;
};

/// Offsets join a stretch while they are whole steps from its base, and at most `reach` steps from the one before.
std::vector<Stretch> stretches_of(const Ints& offsets, int64_t step, int64_t reach, int64_t vector = 1) {
  std::vector<Stretch> stretches;
  for (const int64_t offset : offsets) {
    const auto stretch = std::find_if(stretches.begin(), stretches.end(), [&](const Stretch& other) {
      return (offset - other.base) % step == 0 && (offset - other.base) / step - other.shifts.back() <= reach;
    });
    if (stretch == stretches.end()) {
      const int64_t base = floor_div(offset, vector) * vector;
      stretches.push_back({base, {offset - base}});
    } else {
      stretch->shifts.push_back((offset - stretch->base) / step);
    }
  }
  return stretches;
}

/// The fewest places in a line such that a read past its end, which lands at the start of the next line, finds the
/// zero that it should.
Size padded_length(const TileProblem& problem, const Cells& cells, size_t axis, const std::vector<Stretch>& stretches) {
  const int64_t step = cells.step[axis];
  const ir::ConvAxis& conv = problem.axes[axis];
  // The last input that a real output reads; the last cell's surplus phases read further, but are thrown away.
  const Size last_input = floor_div(
      (problem.output[axis] - 1) * conv.down + (conv.shift - std::min<int64_t>(0, conv.dilation * (conv.kernel - 1))),
      conv.up);
  Size length = cells.count[axis];
  for (const Stretch& stretch : stretches) {
    if (stretch.shifts.back() == 0) continue;
    const Size places = min(cells.count[axis] + stretch.shifts.back(), floor_div(last_input - stretch.base, step) + 1);
    const int64_t leading_zeros = std::max<int64_t>(0, ceil_div(-stretch.base, step));
    const Size data_end = ceil_div(problem.input[axis] - stretch.base, step);
    length = max(length, max(min(data_end, places), places - leading_zeros));
  }
  return length;
}

/// How many cells make whole sectors of the main output's rows; 1 where the rows are not whole sectors anyway.
int64_t cells_per_sector(const TileProblem& problem, const Cells& cells) {
  if (!problem.stores_planes()) return 1;
  const TileStore& store = problem.stores.front();
  const auto sector = kSectorBytes / static_cast<int64_t>(size_of(store.dtype));
  const bool aligned = cells.origin[2] == 0 && floor_div(problem.output[2], store.level.pool[2]).is_multiple_of(sector);
  return aligned ? sector / std::gcd(sector, cells.cell[2] / store.level.pool[2]) : 1;
}

/// Empty where the mode adds nothing to an earlier one.
std::optional<Size> pitch_of(const TileProblem& problem, const Cells& cells, const TapOffsets& offsets,
                             const std::vector<Stretch>& stretches, const Tiles& tiles) {
  const Size padded = padded_length(problem, cells, 2, stretches);
  if (tiles.mode == RowMode::Aligned) {
    const int64_t unit = cells_per_sector(problem, cells);
    if (padded.is_multiple_of(unit)) return {};
    return ceil_div(padded, unit) * unit;
  }
  if (tiles.mode == RowMode::Whole) {
    if (tiles.span_planes || (padded == cells.count[2] && padded.is_multiple_of(tiles.size))) return {};
    return ceil_div(cells.count[2], tiles.size) * tiles.size;
  }
  if (tiles.mode == RowMode::Exact) {
    if (padded_length(problem, cells, 2, stretches_of(offsets[2], cells.step[2], tiles.size)) == padded) return {};
    return padded == cells.count[2] ? std::optional(padded) : std::nullopt;
  }
  return ceil_div(padded, tiles.pixel_vector) * tiles.pixel_vector;
}

void lay_out_patch(Tiles& tiles, const Cells& cells, const std::array<std::vector<Stretch>, 3>& stretches) {
  // A tile inside a row has no pitch to go by, and then each stretch along h has a single offset.
  const int64_t pitch = tiles.pitch.hint();
  int64_t longest = 0;
  for (const Stretch& w : stretches[2]) longest = std::max(longest, w.shifts.back());
  int64_t tallest = 0;
  for (const Stretch& h : stretches[1]) tallest = std::max(tallest, h.shifts.back());
  const int64_t length = round_up(tiles.size + longest, tiles.pixel_vector) + tallest * pitch;
  const Triple spacing{std::ssize(stretches[1]) * std::ssize(stretches[2]) * length, std::ssize(stretches[2]) * length,
                       length};
  for (size_t axis = 0; axis < 3; ++axis) {
    for (int64_t i = 0; i < std::ssize(stretches[axis]); ++i) {
      for (const int64_t shift : stretches[axis][i].shifts) {
        tiles.row_shares[axis][stretches[axis][i].base + shift * cells.step[axis]] =
            i * spacing[axis] + shift * (axis == 1 ? pitch : 1);
      }
    }
  }
  for (const Stretch& d : stretches[0]) {
    for (const Stretch& h : stretches[1]) {
      for (const Stretch& w : stretches[2]) {
        tiles.segments.push_back({tiles.patch_rows, {d.base, h.base, w.base}});
        tiles.patch_rows += length;
      }
    }
  }
}

}  // namespace

std::shared_ptr<const Tiles> make_tiles(const TileProblem& problem, const Cells& cells, const TapOffsets* offsets,
                                        const TileShape& shape) {
  const auto [mode, size, span_planes, pixel_vector] = shape;
  Tiles tiles{shape, cells.count[2], 0, 0, 0};
  std::array<std::vector<Stretch>, 3> stretches;
  Size rows = cells.count[1];
  if (offsets != nullptr) {
    stretches[2] = stretches_of((*offsets)[2], cells.step[2], mode == RowMode::Exact ? 0 : size, pixel_vector);
    const std::optional<Size> pitch = pitch_of(problem, cells, *offsets, stretches[2], tiles);
    if (!pitch || !pitch->is_multiple_of(pixel_vector)) return nullptr;
    tiles.pitch = *pitch;
  }
  if (!problem.row_reductions.empty()) {
    if (mode != RowMode::Padded && mode != RowMode::Exact) return nullptr;
    tiles.pitch = whole_row_pitch(tiles.pitch.hint());
    if (tiles.pitch.hint() > size) return nullptr;
  }
  if (offsets != nullptr) {
    // Rows share a stretch when they are so short that their stretches would overlap.
    const bool rows_share = tiles.pitch.is_fixed() && mode != RowMode::Whole;
    stretches[1] = stretches_of((*offsets)[1], cells.step[1], rows_share ? (size + 8) / tiles.pitch.hint() : 0);
    stretches[0] = stretches_of((*offsets)[0], cells.step[0], 0);
    if (span_planes) rows = padded_length(problem, cells, 1, stretches[1]);
    lay_out_patch(tiles, cells, stretches);
  }
  const Size tiles_of_plane = ceil_div(rows * tiles.pitch, size);
  tiles.plane_cells = span_planes ? rows * tiles.pitch : tiles_of_plane * size;
  const Size sample_cells = cells.count[0] * tiles.plane_cells;
  tiles.sample_count = span_planes ? ceil_div(sample_cells, size) : cells.count[0] * tiles_of_plane;
  tiles.count = span_planes && !problem.separates_samples ? ceil_div(problem.batch * sample_cells, size)
                                                          : problem.batch * tiles.sample_count;
  return std::make_shared<const Tiles>(std::move(tiles));
}

}  // namespace upfuse::compiler
