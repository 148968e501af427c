#include "compiler/schedule/tiles.h"

#include <algorithm>
#include <numeric>

namespace upfuse::compiler {
namespace {

/// Offsets along one axis that a single stretch of the patch serves: `base + step * shift`.
struct Family {
  int64_t base;
  Ints shifts;
};

/// Offsets join a family while they are whole steps from its base, and at most `reach` steps from the one before.
std::vector<Family> families_of(const Ints& offsets, int64_t step, int64_t reach) {
  std::vector<Family> families;
  for (const int64_t offset : offsets) {
    const auto family = std::find_if(families.begin(), families.end(), [&](const Family& f) {
      return (offset - f.base) % step == 0 && (offset - f.base) / step - f.shifts.back() <= reach;
    });
    if (family == families.end()) {
      families.push_back({offset, {0}});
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
  const TileStore& store = problem.stores.front();
  const auto sector = kSectorBytes / static_cast<int64_t>(size_of(store.dtype));
  const bool aligned = store.layout == Layout::Contiguous && cells.origin[2] == 0 &&
                       floor_div(problem.output[2], store.level.pool[2]).is_multiple_of(sector);
  return aligned ? sector / std::gcd(sector, cells.cell[2] / store.level.pool[2]) : 1;
}

void lay_out_patch(Tiles& tiles, const Cells& cells, const std::array<std::vector<Family>, 3>& families) {
  // A tile inside a row has no pitch to go by, and then each family along h has a single offset.
  const int64_t pitch = tiles.pitch.hint();
  int64_t longest = 0;
  for (const Family& w : families[2]) longest = std::max(longest, w.shifts.back());
  int64_t tallest = 0;
  for (const Family& h : families[1]) tallest = std::max(tallest, h.shifts.back());
  const int64_t length = tiles.size + longest + tallest * pitch;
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
                                        RowMode mode, int64_t size, bool span_planes) {
  Tiles tiles{mode, size, span_planes, cells.count[2], 0, 0};
  std::array<std::vector<Family>, 3> families;
  Size rows = cells.count[1];
  if (table != nullptr) {
    families[2] = families_of(table->offsets[2], cells.step[2], mode == RowMode::Exact ? 0 : size);
    const Size padded = padded_length(problem, cells, 2, families[2]);
    if (mode == RowMode::Aligned) {
      const int64_t unit = cells_per_sector(problem, cells);
      if (padded.is_multiple_of(unit)) return nullptr;
      tiles.pitch = ceil_div(padded, unit) * unit;
    } else if (mode == RowMode::Whole) {
      if (span_planes || (padded == cells.count[2] && padded.is_multiple_of(size))) return nullptr;
      tiles.pitch = ceil_div(cells.count[2], size) * size;
    } else if (mode == RowMode::Exact) {
      if (padded_length(problem, cells, 2, families_of(table->offsets[2], cells.step[2], size)) == padded)
        return nullptr;
    } else {
      tiles.pitch = padded;
    }
    // Rows share a stretch when they are so short that their stretches would overlap.
    const bool rows_share = tiles.pitch.is_fixed() && mode != RowMode::Whole;
    families[1] = families_of(table->offsets[1], cells.step[1], rows_share ? (size + 8) / tiles.pitch.hint() : 0);
    families[0] = families_of(table->offsets[0], cells.step[0], 0);
    if (span_planes) rows = padded_length(problem, cells, 1, families[1]);
    lay_out_patch(tiles, cells, families);
  }
  const Size planes = problem.batch * cells.count[0];
  const Size tiles_of_plane = ceil_div(rows * tiles.pitch, size);
  tiles.plane_cells = span_planes ? rows * tiles.pitch : tiles_of_plane * size;
  tiles.count = span_planes ? ceil_div(planes * tiles.plane_cells, size) : planes * tiles_of_plane;
  return std::make_shared<const Tiles>(std::move(tiles));
}

}  // namespace upfuse::compiler
