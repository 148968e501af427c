#include "runtime/gpu/graphs.h"

namespace upfuse::runtime {

constexpr const char* kBuilding = "building a graph";

bool has_graph_builder() {
  int version = 0;
  driver().cuDriverGetVersion(&version);
  return version >= 12040;
}

const GraphBuilder& graph_builder() {
  static const GraphBuilder instance;
  return instance;
}

Owned<CUstream> new_stream(CUstream_flags flags) {
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, flags), "making a stream");
  return {stream, driver().cuStreamDestroy};
}

Owned<CUgraph> new_graph() {
  CUgraph graph = nullptr;
  check(graph_builder().cuGraphCreate(&graph, 0), kBuilding);
  return {graph, driver().cuGraphDestroy};
}

Owned<CUgraphExec> instantiate(CUgraph graph) {
  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiateWithFlags(&executable, graph, 0), kBuilding);
  return {executable, driver().cuGraphExecDestroy};
}

CUgraphNode add_node(CUgraph graph, CUgraphNodeParams& node, CUgraphNode before, bool starts_early) {
  CUgraphEdgeData edge{};
  edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
  edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  const bool follows = before != nullptr;
  CUgraphNode added = nullptr;
  check(graph_builder().cuGraphAddNode_v2(&added, graph, follows ? &before : nullptr,
                                          follows && starts_early ? &edge : nullptr, follows ? 1 : 0, &node),
        kBuilding);
  return added;
}

Owned<CUgraph> capture(llvm::function_ref<void(CUstream)> work) {
  // A capture on a blocking stream would make other threads' use of the default stream an error.
  const Owned<CUstream> stream = new_stream(CU_STREAM_NON_BLOCKING);
  check(driver().cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_RELAXED), kBuilding);
  CUgraph graph = nullptr;
  try {
    work(stream.get());
  } catch (...) {
    if (driver().cuStreamEndCapture(stream.get(), &graph) == CUDA_SUCCESS) driver().cuGraphDestroy(graph);
    throw;
  }
  check(driver().cuStreamEndCapture(stream.get(), &graph), kBuilding);
  return {graph, driver().cuGraphDestroy};
}

}  // namespace upfuse::runtime
