#include "compiler/kernels/tma/schedule.h"
#include "compiler/tiles/tiles.h"

namespace upfuse::compiler {

Work count_work(const TileProblem& p, const StagedTensors& staged, const TmaSchedule& s, const Target& target) {
  using enum Term;
  const PatchTable& table = *s.table;
  const double size = real(static_cast<int64_t>(size_of(p.dtype)));
  const double cells = real(volume(s.tile));
  const double phases = real(std::ssize(table.phases));
  const double jobs = std::ceil(real(s.jobs(p).hint()) / real(s.most_blocks(target)));
  // A block that meets only some phases may get the heaviest.
  const double stages = jobs * real(s.chunks) *
                        (s.keeps_weights || jobs < phases ? real(table.most_taps()) : real(table.taps()) / phases);
  const double patches = jobs * real(s.chunks * table.patches()) / phases;
  const double instructions = stages * real(s.chunk_bytes) / 32;
  const double workers = std::min(jobs, 2.0);
  Work work;
  work[Multiplies] = instructions * cells * 512 / target.tensor_rate;
  work[OperandReads] = instructions * (16 + cells / 4);
  work[OwnMultiplies] = std::max(work[Multiplies], work[OperandReads]) / workers;
  // Only one worker at a time starts multiplies.
  work[Stages] = stages;

  const double weights = s.keeps_weights ? 0 : stages * real(s.stage_bytes());
  const double place = jobs * cells * kJobChannels * size;
  const double patch_pixels = patches * real(table.pixels());
  work[SharedAccesses] = (patch_pixels * real(s.chunk_bytes) + weights +
                          2 * place * real(std::ssize(staged.operands) + std::ssize(staged.results))) /
                         kSharedBytesPerCycle;
  // The copy engine takes as long for a short row as for one of 64 bytes, and for what another block sends it.
  work[Level2Bytes] =
      patch_pixels * real(std::max<int64_t>(s.chunk_bytes, 64)) + weights + place * real(std::ssize(staged.operands));
  if (real(table.most_taps()) * phases > real(table.taps())) {
    work[DriftingBytes] =
        (weights / real(s.cluster_blocks) + patch_pixels * real(s.chunk_bytes)) * cold_share(p.weight_bytes(), jobs);
  }
  work[PatchTrips] = patches / real(s.patch_slots - 1);
  // Some of the ring is always being read, and in a cluster one more stage waits for the other block.
  work[WeightTrips] = s.keeps_weights ? 0 : stages / (real(s.weight_slots) - 1 - 0.75 * real(s.cluster_blocks));
  work[Bytes] = p.bytes;
  if (s.keeps_weights && s.channel_tiles > 1 && p.group_outputs % kJobChannels != 0) work[RereadBytes] = p.bytes;

  // What is not staged goes element by element, in runs of at most a warp's 8 pixels or 8 channels.
  const double elements = jobs * cells * real(std::min(kJobChannels, round_up(p.group_outputs, 16)));
  const double unstaged_operands = p.epilogue_bytes / (p.output_elements() * size) - real(std::ssize(staged.operands));
  const double unstaged_results = real(std::ssize(p.stores) - std::ssize(staged.results));
  const double unstaged = std::max(0.0, unstaged_operands) + unstaged_results;
  work[CacheLines] = elements * unstaged / 4;
  const double runs = p.output_elements() * unstaged_results / 8;
  work[table.cell[2] > 1 && p.stores_planes() ? OpenSeams : Seams] =
      runs * (p.stores_planes() ? real(table.cell[2]) : 1);
  // A staged result leaves pixel by pixel where other jobs have the neighbouring channels or pixels.
  if (s.channel_tiles > 1 || table.cell[2] > 1) {
    const double pieces = p.output_elements() / real(p.channels()) * real(s.channel_tiles * std::ssize(staged.results));
    const int64_t row = p.group_outputs * static_cast<int64_t>(size);
    work[Pieces] = pieces;
    if (row % 128 != 0) work[row % kSectorBytes != 0 ? OpenSeams : Seams] += pieces;
  }
  work[OwnStores] = elements * unstaged_results * 8 / workers;

  const double of_thread =
      jobs *
      (cells / 2 *
           (p.epilogue_cost + 2 + 1.5 * real(staged.places()) + 10 * unstaged + 5 * real(std::ssize(p.gathers))) +
       150);
  work[Instructions] = of_thread;
  work[OwnInstructions] = work[WarpInstructions] = of_thread / workers;
  const double slices = jobs * cells / real(s.slice);
  work[Meetings] = (jobs + (s.slice_slots > 0 ? slices / real(s.slice_slots) : 0)) / workers;
  // Operands that do not fit in the buffers are asked for only during the epilogue.
  const double late_slices = staged.operands.empty() ? 0
                                                     : std::max(0.0, slices - jobs * real(s.slice_slots)) /
                                                           real(s.slice_slots - (s.slice_slots > 2 ? 1 : 0));
  work[OwnLoads] = (late_slices + slices * std::max(0.0, unstaged_operands)) / workers;
  work[ResidentBytes] = s.keeps_weights ? real(s.weight_slots * s.stage_bytes()) : 0;
  work[Ramp] = workers / jobs;
  work[Launches] = 1 + real(std::ssize(p.gathers));
  return work;
}

}  // namespace upfuse::compiler
