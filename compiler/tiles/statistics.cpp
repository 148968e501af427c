#include "compiler/tiles/statistics.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/codegen/expression.h"
#include "compiler/problem/cutter.h"

namespace upfuse::compiler {

using namespace ir;

std::vector<BufferId> add_partials(KernelCode& code, const KernelProblem& problem, const TileProblem& tile,
                                   const Size& pieces) {
  std::vector<BufferId> partials;
  // Reductions of one value by one reducer share their partial results, whatever their axes.
  for (const TileGather& gather : tile.gathers) {
    Shape shape(problem.anchor().rank(), 1);
    shape[0] = tile.separates_samples ? tile.batch : 1;
    shape[1] = problem.graph[gather.member].shape[1];
    shape.back() = pieces;
    partials.push_back(
        code.add({Buffer::Temporary, shape, DType::Float32, Layout::ChannelsLast, state_floats(gather.reducer)}));
  }
  return partials;
}

void merge_partials(KernelCode& code, const KernelProblem& problem, const TileProblem& tile,
                    const std::vector<BufferId>& partials, const Solve& solve) {
  std::map<NodeId, Stored> stored;
  for (const Group& statistic : problem.group.statistics) {
    const Node& reduction = problem.graph[statistic.anchor];
    const auto gather = llvm::find_if(tile.gathers, [&](const TileGather& other) {
      return other.member == reduction.operands[0] && other.reducer == reduction.as<Reduce>()->reducer;
    });
    const BufferId own = partials[gather - tile.gathers.begin()];
    stored.insert_or_assign(gather->member, Stored{own, code.buffers[own].view()});
    Cutter::Results results = problem.all_results();
    std::erase_if(results, [&](const auto& result) { return !statistic.members.contains(result.first); });
    const auto lookup = [&](NodeId id) { return stored.contains(id) ? stored.at(id) : problem.operand(id); };
    delegate(code, Cutter(problem.graph, lookup).cut(statistic, results), solve);
    stored.insert(results.begin(), results.end());
  }
}

}  // namespace upfuse::compiler
