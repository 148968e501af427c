#include "compiler/schedule/tile_schedule.h"

namespace upfuse::compiler {
namespace {

/// A warp works out the runs, one in each lane.
constexpr int64_t kMaxRuns = 32;
constexpr int64_t kMinBufferBytes = 6 << 10;
constexpr int64_t kMaxBufferBytes = 36 << 10;

/// The layout of one channel's staging row. `runs` stays 0 where the store cannot be staged.
Staging lay_out_row(const TileProblem& problem, const TileSchedule& schedule) {
  const TileStore& store = problem.stores.front();
  const Cells& cells = schedule.cells;
  const Tiles& tiles = *schedule.tiles;
  const Triple& pool = store.level.pool;
  const Size width = floor_div(problem.output[2], pool[2]);
  const Size plane = floor_div(problem.output[1], pool[1]) * width;
  const bool planar = store.layout == Layout::Contiguous && !store.level.reduced;
  const bool small_planes = std::max(plane.hint(), tiles.plane_cells.hint()) < (1 << 30);
  if (!planar || !small_planes || tiles.span_planes || cells.pass[2] != cells.cell[2]) return {};

  const int64_t cell_height = cells.cell[1] / pool[1];
  const int64_t cell_width = cells.cell[2] / pool[2];
  const int64_t lines = cells.pass[1] == cells.cell[1] ? cell_height : 1;
  const bool within_rows = tiles.pitch.is_multiple_of(tiles.size);
  const int64_t rows_touched = within_rows ? 1 : !tiles.pitch.is_fixed() ? tiles.size : ceil_div(tiles.size - 1, tiles.pitch.hint()) + 1;
  const int64_t runs = lines == cell_height ? 2 * lines - 1 : rows_touched;
  if (runs > kMaxRuns) return {};

  const auto size = static_cast<int64_t>(size_of(store.dtype));
  const int64_t sector = kSectorBytes / size;
  const Size row_of_cells = tiles.pitch * cell_width;
  Staging staging;
  staging.runs = runs;
  staging.aligned = cells.origin[2] == 0 && ((width.is_multiple_of(sector) && row_of_cells.is_multiple_of(sector)) ||
                                             (cell_height == 1 && row_of_cells == width && plane.is_multiple_of(sector)));
  const int64_t bytes = tiles.size * lines * cell_width * size + (staging.aligned ? 0 : runs * 2 * (16 - size));
  // An odd number of sectors puts the rows of a cell's lanes into different banks.
  staging.row_length = (ceil_div(bytes, kSectorBytes) | 1) * sector;
  staging.table_bytes = round_up(2 * runs * 16, 128);
  return staging;
}

}  // namespace

void choose_staging(const TileProblem& problem, const Target& target, TileSchedule& schedule, const NextChoice& next) {
  schedule.staging = {};
  next();
  Staging staging = lay_out_row(problem, schedule);
  if (staging.runs == 0) return;
  const int64_t column_bytes = schedule.lanes * staging.row_length * static_cast<int64_t>(size_of(problem.stores.front().dtype));
  for (staging.columns = 1; staging.columns <= schedule.columns(); ++staging.columns) {
    const int64_t bytes = staging.columns * column_bytes;
    const bool too_small = bytes < kMinBufferBytes && staging.columns < schedule.columns();
    if (schedule.columns() % staging.columns != 0 || too_small || bytes > kMaxBufferBytes) continue;
    for (const auto& [mode, buffers] : {std::pair{Staging::Copy, 2}, {Staging::Bulk, 2}, {Staging::Bulk, 3}}) {
      if (mode == Staging::Bulk && !target.has_bulk_copy()) continue;
      staging.mode = mode;
      staging.buffers = buffers;
      staging.bytes = round_up(staging.table_bytes + buffers * bytes, 128);
      schedule.staging = staging;
      next();
    }
  }
}

}  // namespace upfuse::compiler
