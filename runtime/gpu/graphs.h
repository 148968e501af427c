#pragma once

// CUDA graphs, and the part of the driver that builds them node by node.

#include <llvm/ADT/ArrayRef.h>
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
  UPFUSE_IMPORT(cuStreamGetGreenCtx);
  UPFUSE_IMPORT(cuStreamGetCaptureInfo_v3);
  UPFUSE_IMPORT(cuStreamUpdateCaptureDependencies_v2);
};

bool has_graph_builder();
/// Throws an Error if the driver is too old.
const GraphBuilder& graph_builder();

/// Whether its work keeps to a green context's multiprocessors. A graph's nodes do not follow the stream in that.
bool is_green(CUstream stream);

// These need a current context, and so does destroying what they return.

Owned<CUstream> new_stream(CUstream_flags flags);
Owned<CUgraph> new_graph();
Owned<CUgraphExec> instantiate(CUgraph graph);
/// With `starts_early`, it is launched as Launch::starts_early says, behind the one node `before`.
CUgraphNode add_node(CUgraph graph, CUgraphNodeParams& node, llvm::ArrayRef<CUgraphNode> before,
                     bool starts_early = false);

/// What `work` queues on the stream that it is given. It may allocate memory. The stream lasts as long as its context,
/// since an allocator such as PyTorch's waits for it when it frees that memory.
Owned<CUgraph> capture(llvm::function_ref<void(CUstream)> work);
/// Waits for all work on the device. CUDA forbids that during a capture, so it takes turns with those of `capture`.
void synchronize_between_captures(const char* action);

/// Puts nodes into the capture that is under way on the stream. `add` returns the last of them.
void add_to_capture(CUstream stream, llvm::function_ref<CUgraphNode(CUgraph, llvm::ArrayRef<CUgraphNode> before)> add);
/// It expires once the graph that is being captured on the stream is gone, with all its copies and their launches.
std::weak_ptr<const void> lifetime_of_capture(CUstream stream);

}  // namespace upfuse::runtime
