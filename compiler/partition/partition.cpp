#include "compiler/partition/partition.h"

#include "compiler/partition/partitioner.h"
#include "compiler/partition/recomputation.h"

namespace upfuse::compiler {

Partition partition(const ir::Spec& spec, ir::Graph graph, const Target& target, const Estimator& estimator) {
  std::vector<Fusion> fusions = fuse(graph);
  if (const std::vector<Group> again =
          estimator ? choose_recomputation(spec, graph, fusions, target, estimator) : std::vector<Group>();
      !again.empty()) {
    graph = with_recomputation(graph, again);
    fusions = fuse(graph);
  }
  return std::move(Partitioner(spec, std::move(graph), fusions).result());
}

Partition partition_of(const KernelProblem& problem) {
  Partition alone{problem.graph, problem.dim_hints};
  Task task{problem};
  const auto add = [&](const View& view, Buffer::Role role, int index) {
    task.buffers.push_back(static_cast<BufferId>(alone.buffers.size()));
    alone.buffers.push_back(Buffer::around(view, role, index));
  };
  const auto* conv = problem.anchor().as<ir::Convolution>();
  const BufferId filters =
      conv != nullptr ? problem.operand(problem.anchor().operands[ir::Convolution::Weight])->buffer : -1;
  int inputs = 0;
  for (BufferId id = 0; id < std::ssize(problem.operands); ++id)
    id == filters ? add({}, Buffer::Constant, 0) : add(problem.operands[id], Buffer::Input, inputs++);
  for (int i = 0; i < std::ssize(problem.results); ++i) add(problem.results[i], Buffer::Output, i);
  if (conv != nullptr) {
    const auto weight = static_cast<BufferId>(alone.buffers.size());
    alone.filters.emplace(filters, Filters{weight, weight, *conv});
    alone.buffers.push_back(Buffer::around(problem.operands[filters], Buffer::Weight));
  }
  for (int dim = 0; dim < std::ssize(problem.dim_hints); ++dim)
    task.dims.push_back(Size::dim(dim, problem.dim_hints[dim]));
  alone.parts.push_back({std::move(task)});
  return alone;
}

}  // namespace upfuse::compiler
