#include "compiler/kernels/tma/schedule.h"

namespace upfuse::compiler {

Estimate estimate(const TileProblem& p, const StagedTensors& staged, const TmaSchedule& s, const Target& target) {
  constexpr double kLatency = 1800, kL2BytesPerCycle = 40;
  const PatchTable& table = *s.table;
  const double cells = real(volume(s.tile));
  const double phases = real(std::ssize(table.phases));
  const double jobs = real(s.jobs(p).hint());
  const double rounds = std::ceil(jobs / real(s.most_blocks(target)));
  const double stages =
      real(s.chunks) * (s.keeps_weights || rounds < phases ? real(table.most_taps()) : real(table.taps()) / phases);
  const double patches = real(s.chunks * table.patches()) / phases;
  const double multiplies =
      stages * std::max(real(s.chunk_bytes / 32) * std::max(cells / 2, 16 + cells / 4), 100.0) * 1.15;
  const double direct = real(std::ssize(p.stores) - std::ssize(staged.results));
  const double epilogue =
      cells / 2 * (p.epilogue_cost + 2 + 12 * direct + 4 * real(std::ssize(p.gathers))) * 1.5 +
      (staged.operands.empty() ? 0 : kLatency * std::max(0.0, cells / real(s.slice * s.slice_slots) - 1)) +
      cells / real(s.slice) * 150;
  const double weights = s.keeps_weights ? 0 : stages * real(s.stage_bytes());
  const double copied = patches * real(table.pixels() * s.chunk_bytes) + weights +
                        cells * 64 * real(std::ssize(staged.operands) * size_of(p.dtype));
  const double waits = std::max(patches * kLatency / real(s.patch_slots - 1),
                                s.keeps_weights ? 0 : stages * 900 / real(s.weight_slots - 2));
  const double scale = rounds / target.cycles_per_second;
  Estimate e{multiplies * scale, (multiplies + epilogue) / 2 * scale,
             std::max(waits, copied / kL2BytesPerCycle) * scale, 0,
             p.bytes * (1 + direct) / target.memory_bytes_per_second};
  e.total = soft_maximum({std::max({e.multiplies, e.epilogue, e.loads}), e.memory * 0.9}) +
            (kLatency + epilogue / 2) / target.cycles_per_second + kLaunchSeconds;
  return e;
}

}  // namespace upfuse::compiler
