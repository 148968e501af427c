#pragma once

// CUDA graphs, and the part of the driver that builds them node by node.

#include <llvm/ADT/STLFunctionalExtras.h>

#include "runtime/gpu/driver.h"

namespace upfuse::runtime {

/// It came with CUDA 12.4, and the rest of upfuse does without.
struct GraphBuilder {
  const SharedLibrary& library = driver().library;
  UPFUSE_IMPORT(cuGraphCreate);
  UPFUSE_IMPORT(cuGraphAddNode_v2);
  UPFUSE_IMPORT(cuGraphExecNodeSetParams);
  UPFUSE_IMPORT(cuGraphConditionalHandleCreate);
};

bool has_graph_builder();
/// Throws an Error if the driver is too old.
const GraphBuilder& graph_builder();

// These need a current context, and so does destroying what they return.

Owned<CUstream> new_stream(CUstream_flags flags);
Owned<CUgraph> new_graph();
Owned<CUgraphExec> instantiate(CUgraph graph);
/// With `starts_early`, it is launched as Launch::starts_early says. `before` may be null.
CUgraphNode add_node(CUgraph graph, CUgraphNodeParams& node, CUgraphNode before, bool starts_early = false);

/// What `work` queues on the stream that it is given. It may allocate memory.
Owned<CUgraph> capture(llvm::function_ref<void(CUstream)> work);

}  // namespace upfuse::runtime
