#include "compiler/schedule/tile_schedule.h"

#include <llvm/ADT/StringExtras.h>

#include "ir/text.h"

namespace upfuse::compiler {

int64_t TileSchedule::launch_registers() const {
  constexpr int64_t kRegisterFile = 65536;
  return std::min<int64_t>(255, kRegisterFile / (threads() * blocks_per_sm) / 8 * 8);
}

Size TileSchedule::blocks(const Target& target) const {
  const Size needed = ceil_div(tiles->count, workers);
  if (!uses_tensor_cores()) return needed * slices;
  return min(needed, std::max<int64_t>(1, target.multiprocessors * blocks_per_sm / slices)) * slices;
}

std::string TileSchedule::outline() const {
  constexpr std::array kEngines{"wgmma", "mma", "fma", "load"};
  return str(kEngines[static_cast<int>(engine)], " cells=", tiles->size, " channels=", tile_channels,
             " pass=", join(cells.pass, "x"), " origin=", join(cells.origin, ","));
}

std::string TileSchedule::text() const {
  constexpr std::array kRowModes{"padded", "aligned", "whole", "exact"};
  constexpr std::array kWeights{"resident", "bulk", "async"};
  std::string text = str(outline(), " slices=", slices, " span=", tiles->span_planes, " blocks=", blocks_per_sm);
  if (uses_tensor_cores()) {
    text += str(" workers=", workers, "x", warps, " feeders=", feeding.warps,
                " rows=", kRowModes[static_cast<int>(tiles->mode)], " pixels=", tiles->pixel_vector,
                " chunk=", feeding.chunk_units, " keep=", feeding.keeps_patch, " weights=", kWeights[feeding.weights],
                " stage=", feeding.stage_bytes / 1024, " shared=", shared_bytes / 1024);
  } else {
    text += str(" warps=", warps, " lanes=", lanes, " mix=", mixes_groups);
  }
  return str(text, " staged=", staging.channels, " buffers=", staging.buffers, " copiers=", staging.copiers);
}

bool matches(const std::string& text, const std::string& wanted) {
  llvm::SmallVector<llvm::StringRef> words;
  llvm::SplitString(wanted, words);
  const std::string padded = str(" ", text, " ");
  return llvm::all_of(
      words, [&](llvm::StringRef word) { return padded.find(str(" ", word.lower(), " ")) != std::string::npos; });
}

bool unrolls_taps(const TileProblem& problem, const TileSchedule& schedule) {
  constexpr double kMaxUnrolledProducts = 4096, kMaxOffsets = 128;
  const Cells& cells = schedule.cells;
  double offsets = 1;
  for (size_t i = 0; i < 3; ++i) offsets *= static_cast<double>(cells.last_offset[i] - cells.first_offset[i] + 1);
  const double per_value = problem.multiplies() / problem.output_elements() / static_cast<double>(problem.group_inputs);
  const int64_t channels_unrolled = problem.group_inputs <= 4 ? problem.group_inputs : 2;
  return cells.passes() == 1 && offsets <= kMaxOffsets &&
         per_value * static_cast<double>(schedule.accumulators() * channels_unrolled) <= kMaxUnrolledProducts;
}

bool paces_stores(const TileProblem& problem, const TileSchedule& schedule) {
  constexpr double kLeastCost = 6;
  return schedule.uses_tensor_cores() && problem.epilogue_cost >= kLeastCost;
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
