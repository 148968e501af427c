#include "compiler/kernels/load/load.h"

#include "compiler/tiles/tile_writer.h"
#include "compiler/tiles/tiling_search.h"

namespace upfuse::compiler {
namespace {

using namespace cost;

Estimate estimate_of(const TileProblem& p, const Tiling& t, const Target& target) {
  TileCost cost(p, t, target);
  cost.count_epilogue();
  const double size = real(static_cast<int64_t>(size_of(p.dtype)));
  const double vector = p.input_vector() > 1 ? real(t.channel_run) : 1;
  cost.shared += cost.values / vector / 32 * std::max({cost.lines_per_load(), vector * size / 4, 1.0});
  cost.epilogue += cost.values * (2 / vector + p.prologue_cost) / kInstructionsPerCycle;
  cost.loads = cost.jobs * kPlainLatency * 2;
  // Such a kernel is bound by the loads in flight, which pause at each barrier, job and row.
  cost.bytes *=
      1 + (t.staging.channels > 0 ? 0.15 : 0) + (t.jobs() > 1 ? 0.05 : 0) + 0.001 * real(t.rows * t.accumulators()) / 2;
  if (p.input_channels_last && real(t.lanes) * vector * size < kSectorBytes) cost.bytes *= 1.3;
  return cost.estimate({});
}

std::string offer(const KernelProblem& problem, const Target& target, Offers& offers) {
  if (problem.convolves()) return "it does not convolve";
  if (problem.group.kind != Group::Tile && !problem.changes_layout()) return "there is no epilogue or change of layout";
  const TileProblem tile(problem);
  Tiling t;
  choose_plain_tiling(tile, target, t, [&] {
    choose_staging(tile, t, [&] {
      if (t.shared_bytes > target.shared_bytes) return;
      const Estimate estimate = estimate_of(tile, t, target);
      if (estimate.total > offers.bound()) return;
      offers.add({t.plain_words("load"), estimate.total, [&problem, &target, t, estimate](const Solve& solve) {
                    const TileProblem same(problem);
                    TileWriter writer(problem, same, t, target);
                    writer.write_source();
                    return writer.finish({{"load_kernel.cuh"}, "run_load_kernel(k);", t.blocks_per_sm, "_tiles"},
                                         t.plain_words("load"), estimate, solve);
                  }});
    });
  });
  return "";
}

}  // namespace

const Family kLoadFamily{"load", offer};

}  // namespace upfuse::compiler
