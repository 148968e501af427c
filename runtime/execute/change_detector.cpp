#include "runtime/execute/change_detector.h"

#include <atomic>
#include <bit>

#include "runtime/cache/kernel_cache.h"

namespace upfuse::runtime {
namespace {

constexpr const char* kWatching = "watching weights";
constexpr const char* kSource = R"(#include "watch_kernel.cuh"
extern "C" __global__ void watch_weights(const upfuse::Watch watch) { upfuse::run_watch_kernel(watch); }
)";
constexpr int64_t kThreads = 256;

// As in watch_kernel.cuh.
struct WatchedPiece {
  uintptr_t start;
  /// No piece is likely to have this hash, so the first check meets a change.
  uint64_t bytes, hash = 1;
};
struct Watch {
  void *pieces, *tally, *has_changed;
  CUgraphConditionalHandle condition;
};

/// All but a range's first piece are aligned, so that they are read in vectors.
std::vector<WatchedPiece> pieces_of(std::span<const DeviceRange> ranges) {
  constexpr uintptr_t kLongest = 64 << 10, kVector = 16;
  std::vector<WatchedPiece> pieces;
  for (const DeviceRange& range : ranges) {
    auto start = std::bit_cast<uintptr_t>(range.data);
    for (const uintptr_t end = start + range.bytes; start < end; start += pieces.back().bytes)
      pieces.push_back({start, std::min(end - start, start % kVector == 0 ? kLongest : kVector - start % kVector)});
  }
  // A kernel needs a block.
  if (pieces.empty()) pieces.push_back({0, 0});
  return pieces;
}

Owned<void*> new_host_flag() {
  void* flag = nullptr;
  check(driver().cuMemHostAlloc(&flag, sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP), kWatching);
  *static_cast<uint32_t*>(flag) = 0;
  return {flag, driver().cuMemFreeHost};
}

/// The graph gets a copy of `work`, which runs if the condition is set.
void add_branch(CUgraph graph, CUgraphNode before, CUgraphConditionalHandle condition, CUcontext context,
                CUgraph work) {
  CUgraphNodeParams branch{};
  branch.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  branch.conditional = {condition, CU_GRAPH_COND_TYPE_IF, 1, nullptr, context};
  add_node(graph, branch, before);
  CUgraphNodeParams body{};
  body.type = CU_GRAPH_NODE_TYPE_GRAPH;
  body.graph.graph = work;
  add_node(branch.conditional.phGraph_out[0], body, nullptr);
}

}  // namespace

ChangeDetector::ChangeDetector(const Context& context, std::span<const DeviceRange> ranges,
                               llvm::function_ref<void(CUstream)> work)
    : context_(context), table_(context, 0) {
  const std::vector<WatchedPiece> pieces = pieces_of(ranges);
  const uint64_t tally = 0;
  table_ = DeviceMemory(context, sizeof(tally) + std::span(pieces).size_bytes());
  table_.upload(&tally, 0, sizeof(tally));
  table_.upload(pieces.data(), sizeof(tally), std::span(pieces).size_bytes());

  const Context::Aside aside(context_);
  // Filled here first, so that a failure frees it while the context is current.
  Loaded loaded{Module(*cubin_of(kSource, context.target()), "watch_weights", {.threads = kThreads}), new_host_flag(),
                new_graph()};
  CUcontext current = nullptr;
  check(driver().cuCtxGetCurrent(&current), kWatching);
  Watch watch{table_.data() + sizeof(tally), table_.data(), loaded.has_changed.get(), {}};
  check(graph_builder().cuGraphConditionalHandleCreate(&watch.condition, loaded.graph.get(), current, 0,
                                                       CU_GRAPH_COND_ASSIGN_DEFAULT),
        kWatching);
  void* parameter = &watch;
  CUgraphNodeParams hashing = loaded.module->node(std::ssize(pieces), &parameter);
  CUgraphNode hashed = add_node(loaded.graph.get(), hashing, nullptr);
  add_branch(loaded.graph.get(), hashed, watch.condition, current, capture(work).get());
  loaded.executable = instantiate(loaded.graph.get());
  loaded_ = std::move(loaded);
}

ChangeDetector::~ChangeDetector() {
  const Context::Aside aside(context_);
  // Freeing device memory waits for the GPU, which may still need the rest.
  table_ = DeviceMemory(context_, 0);
  const Loaded destroyed_in_order = std::move(loaded_);
}

void ChangeDetector::queue_check(CUstream stream) const {
  const Context::Scope scope(context_);
  check(driver().cuGraphLaunch(loaded_.executable.get(), stream), kWatching);
}

bool ChangeDetector::has_met_change() const {
  const std::atomic_ref flag(*static_cast<uint32_t*>(loaded_.has_changed.get()));
  return flag.load() != 0 && flag.exchange(0) != 0;
}

}  // namespace upfuse::runtime
