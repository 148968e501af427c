#include "compiler/schedule/tiles.h"

#include <algorithm>
#include <numeric>

#include "compiler/tile_fusion.h"

namespace upfuse::compiler {
namespace {

/// Offsets along one axis that a single stretch of the patch serves: `base + step * shift`.
struct Family {
  int64_t base;
  Ints shifts;
};

/// Offsets join a family while they are whole steps from its base, and at most `reach` steps from the one before.
std::vector<Family> families_of(const Ints& offsets, int64_t step, int64_t reach, int64_t vector = 1) {
  std::vector<Family> families;
  for (const int64_t offset : offsets) {
    const auto family = std::find_if(families.begin(), families.end(), [&](const Family& f) {
      return (offset - f.base) % step == 0 && (offset - f.base) / step - f.shifts.back() <= reach;
    });
    if (family == families.end()) {
      const int64_t base = floor_div(offset, vector) * vector;
      families.push_back({base, {offset - base}});
    } else {
      family->shifts.push_back((offset - family->base) / step);
    }
  }
  return families;
}

/// The fewest places in a line such that a read past its end, which lands at the start of the next line, finds the
/// zero that it should.
Size padded_length(const TileProblem& problem, const Cells& cells, size_t axis, const std::vector<Family>& families) {
  const int64_t step = cells.step[axis];
  const ir::ConvAxis& conv = problem.axes[axis];
  // The last input that a real output reads; the last cell's surplus phases read further, but are thrown away.
  const Size last_input = floor_div(
      (problem.output[axis] - 1) * conv.down + (conv.shift - std::min<int64_t>(0, conv.dilation * (conv.kernel - 1))),
      conv.up);
  Size length = cells.count[axis];
  for (const Family& family : families) {
    if (family.shifts.back() == 0) continue;
    const Size places = min(cells.count[axis] + family.shifts.back(), floor_div(last_input - family.base, step) + 1);
    const int64_t leading_zeros = std::max<int64_t>(0, ceil_div(-family.base, step));
    const Size data_end = ceil_div(problem.input[axis] - family.base, step);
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
std::optional<Size> pitch_of(const TileProblem& problem, const Cells& cells, const PassTable& table,
                             const std::vector<Family>& families, const Tiles& tiles) {
  const Size padded = padded_length(problem, cells, 2, families);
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
    if (padded_length(problem, cells, 2, families_of(table.offsets[2], cells.step[2], tiles.size)) == padded) return {};
    return padded == cells.count[2] ? std::optional(padded) : std::nullopt;
  }
  return ceil_div(padded, tiles.pixel_vector) * tiles.pixel_vector;
}

void lay_out_patch(Tiles& tiles, const Cells& cells, const std::array<std::vector<Family>, 3>& families) {
  // A tile inside a row has no pitch to go by, and then each family along h has a single offset.
  const int64_t pitch = tiles.pitch.hint();
  int64_t longest = 0;
  for (const Family& w : families[2]) longest = std::max(longest, w.shifts.back());
  int64_t tallest = 0;
  for (const Family& h : families[1]) tallest = std::max(tallest, h.shifts.back());
  const int64_t length = round_up(tiles.size + longest, tiles.pixel_vector) + tallest * pitch;
  const Triple spacing{std::ssize(families[1]) * std::ssize(families[2]) * length, std::ssize(families[2]) * length,
                       length};
  for (size_t axis = 0; axis < 3; ++axis) {
    for (int64_t i = 0; i < std::ssize(families[axis]); ++i) {
      for (const int64_t shift : families[axis][i].shifts) {
        tiles.row_shares[axis][families[axis][i].base + shift * cells.step[axis]] =
            i * spacing[axis] + shift * (axis == 1 ? pitch : 1);
      }
    }
  }
  for (const Family& d : families[0]) {
    for (const Family& h : families[1]) {
      for (const Family& w : families[2]) {
        tiles.segments.push_back({tiles.patch_rows, {d.base, h.base, w.base}});
        tiles.patch_rows += length;
      }
    }
  }
}

}  // namespace

std::shared_ptr<const Tiles> make_tiles(const TileProblem& problem, const Cells& cells, const PassTable* table,
                                        const TileShape& shape) {
  const auto [mode, size, span_planes, pixel_vector] = shape;
  Tiles tiles{shape, cells.count[2], 0, 0, 0};
  std::array<std::vector<Family>, 3> families;
  Size rows = cells.count[1];
  if (table != nullptr) {
    families[2] = families_of(table->offsets[2], cells.step[2], mode == RowMode::Exact ? 0 : size, pixel_vector);
    const std::optional<Size> pitch = pitch_of(problem, cells, *table, families[2], tiles);
    if (!pitch || !pitch->is_multiple_of(pixel_vector)) return nullptr;
    tiles.pitch = *pitch;
  }
  if (!problem.row_reductions.empty()) {
    if (mode != RowMode::Padded && mode != RowMode::Exact) return nullptr;
    tiles.pitch = whole_row_pitch(tiles.pitch.hint());
    if (tiles.pitch.hint() > size) return nullptr;
  }
  if (table != nullptr) {
    // Rows share a stretch when they are so short that their stretches would overlap.
    const bool rows_share = tiles.pitch.is_fixed() && mode != RowMode::Whole;
    families[1] = families_of(table->offsets[1], cells.step[1], rows_share ? (size + 8) / tiles.pitch.hint() : 0);
    families[0] = families_of(table->offsets[0], cells.step[0], 0);
    if (span_planes) rows = padded_length(problem, cells, 1, families[1]);
    lay_out_patch(tiles, cells, families);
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
