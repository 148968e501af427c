#include "compiler/kernels/parts/tiling/tile_writer.h"
#include "compiler/kernels/parts/tiling/tiling_search.h"

namespace upfuse::compiler {
namespace {

struct LoadSchedule : Tiling {
  /// The blocks that a multiprocessor gets, if those are fewer than it has room for.
  int64_t busy_blocks = 0;
  /// It gives the registers of the others to these.
  bool is_roomy = false;

  [[nodiscard]] std::vector<LoadSchedule> variants() const {
    return std::vector<LoadSchedule>(busy_blocks < blocks_per_sm ? 1 : 0, {*this, busy_blocks, true});
  }

  [[nodiscard]] KernelCode write(const KernelProblem& problem, const Target& target, const Solve& solve) const {
    TileWriter writer(problem, *this, target);
    writer.write_input({channel_span(channel_run), width_span(vector_along_w(writer.tile(), cells, {}))});
    return writer.finish({{"load_kernel.cuh"}, "run_load_kernel(k);", is_roomy ? busy_blocks : blocks_per_sm, "_tiles"},
                         with_epilogues({}), solve);
  }
};

Work count_work(const TileProblem& p, const Tiling& t, const Target& target) {
  TileCost cost(p, t, target);
  cost.count_epilogue();
  const double size = real(p.element_bytes());
  const double vector = p.input_vector() > 1 ? real(t.channel_run) : 1;
  cost[Term::CacheLines] += cost.values / vector / 32 * std::max({cost.lines_per_load(), vector * size / 4, 1.0});
  cost.count_instructions(cost.values * (2 / vector + p.prologue_cost));
  cost[Term::ConsumerLoads] += cost.jobs + cost.values / vector / real(t.warps * 32) / 16;
  cost[Term::Level2Bytes] += cost.values * size;
  if (p.input_channels_last && t.channel_tiles > 1) cost[Term::Runs] += cost.values / real(t.tile_channels);
  return cost.work(1);
}

}  // namespace

std::string offer_load(const KernelProblem& problem, const Target& target, Offers& offers) {
  if (problem.group.kind != Group::Tile && !problem.changes_layout()) return "there is no epilogue or change of layout";
  const TileProblem tile(problem);
  LoadSchedule t;
  choose_plain_tiling(tile, target, t, [&] {
    t.busy_blocks = ceil_div(t.tiles->count.hint() * t.job_splits, target.multiprocessors);
    choose_staging(tile, t, [&] {
      if (t.shared_bytes <= target.shared_bytes) offers.add(problem, t, count_work(tile, t, target));
    });
  });
  return "";
}

}  // namespace upfuse::compiler
