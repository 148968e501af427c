#include "compiler/tiles/tiling.h"

#include "ir/text.h"

namespace upfuse::compiler {

Size Tiling::blocks(const Size& tile_count, const Target& target) const {
  const Size needed = ceil_div(tile_count, teams() * cluster_blocks);
  if (!is_persistent()) return needed * slices;
  return min(needed, std::max<int64_t>(1, target.multiprocessors * blocks_per_sm / slices / cluster_blocks)) *
         (slices * cluster_blocks);
}

std::string Tiling::words(std::string_view engine, const std::string& own) const {
  return str(engine, " cells=", tiles->size, " channels=", tile_channels, " pass=", join(cells.pass, "x"),
             " origin=", join(cells.origin, ","), " slices=", slices, " span=", tiles->span_planes,
             " blocks=", blocks_per_sm, " ", own, " staged=", staging.channels, " buffers=", staging.buffers,
             " copiers=", staging.copiers);
}

std::string Tiling::plain_words(std::string_view engine) const {
  return words(engine, str("warps=", warps, " lanes=", lanes, " mix=", mixes_groups));
}

int64_t vector_along_w(const TileProblem& problem, const Cells& cells, const Level& level) {
  if (level.narrowed || level.reduced) return 1;
  const Triple& pool = level.pool;
  const Size width = floor_div(problem.output[2], pool[2]);
  int64_t vector = 8;
  while (cells.pass[2] / pool[2] % vector != 0 || cells.origin[2] % vector != 0 || !width.is_multiple_of(vector))
    vector /= 2;
  return vector;
}

}  // namespace upfuse::compiler
