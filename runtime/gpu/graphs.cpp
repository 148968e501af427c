#include "runtime/gpu/graphs.h"

#include <llvm/Support/SaveAndRestore.h>

#include <map>
#include <mutex>
#include <shared_mutex>

#include "ir/text.h"

namespace upfuse::runtime {
namespace {

constexpr const char* kBuilding = "building a graph";

/// A capture has it alone, and waits for a device share it.
std::shared_mutex capture_mutex;
thread_local int captures_on_this_thread = 0;

/// A stream of the current context for one capture. It is then kept for the next, and never destroyed.
class CaptureStream {
 public:
  CaptureStream() {
    check(driver().cuCtxGetId(nullptr, &context_), kBuilding);
    const std::lock_guard lock(mutex);
    const auto kept = idle.extract(context_);
    // A capture on a blocking stream would make other threads' use of the default stream an error.
    stream_ = kept ? kept.mapped() : new_stream(CU_STREAM_NON_BLOCKING).release();
  }
  CaptureStream(const CaptureStream&) = delete;
  CaptureStream& operator=(const CaptureStream&) = delete;
  ~CaptureStream() {
    const std::lock_guard lock(mutex);
    idle.emplace(context_, stream_);
  }

  [[nodiscard]] CUstream get() const { return stream_; }

 private:
  using ContextId = unsigned long long;

  static inline std::mutex mutex;
  static inline std::multimap<ContextId, CUstream> idle;
  ContextId context_ = 0;
  CUstream stream_ = nullptr;
};

/// The graph that is being captured, and the nodes that the stream's next work follows.
std::pair<CUgraph, llvm::ArrayRef<CUgraphNode>> capture_on(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = nullptr;
  const CUgraphNode* before = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  size_t count = 0;
  check(graph_builder().cuStreamGetCaptureInfo_v3(stream, &status, nullptr, &graph, &before, &edges, &count),
        kBuilding);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) fail("no capture is under way on the stream");
  return {graph, {before, count}};
}

}  // namespace

bool has_graph_builder() {
  int version = 0;
  driver().cuDriverGetVersion(&version);
  return version >= 12040;
}

const GraphBuilder& graph_builder() {
  static const GraphBuilder instance;
  return instance;
}

bool is_green(CUstream stream) {
  static const bool can_ask = has_graph_builder();
  CUgreenCtx green = nullptr;
  return can_ask && graph_builder().cuStreamGetGreenCtx(stream, &green) == CUDA_SUCCESS && green != nullptr;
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

CUgraphNode add_node(CUgraph graph, CUgraphNodeParams& node, llvm::ArrayRef<CUgraphNode> before, bool starts_early) {
  CUgraphEdgeData edge{};
  edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
  edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  const bool follows = !before.empty();
  CUgraphNode added = nullptr;
  check(graph_builder().cuGraphAddNode_v2(&added, graph, follows ? before.data() : nullptr,
                                          follows && starts_early ? &edge : nullptr, before.size(), &node),
        kBuilding);
  return added;
}

Owned<CUgraph> capture(llvm::function_ref<void(CUstream)> work) {
  std::unique_lock alone(capture_mutex, std::defer_lock);
  if (captures_on_this_thread == 0) alone.lock();
  const llvm::SaveAndRestore counted(captures_on_this_thread, captures_on_this_thread + 1);
  const CaptureStream stream;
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

void synchronize_between_captures(const char* action) {
  std::shared_lock shared(capture_mutex, std::defer_lock);
  // Within this thread's own capture, the driver's error is better than a deadlock.
  if (captures_on_this_thread == 0) shared.lock();
  check(driver().cuCtxSynchronize(), action);
}

void add_to_capture(CUstream stream, llvm::function_ref<CUgraphNode(CUgraph, llvm::ArrayRef<CUgraphNode> before)> add) {
  const auto [graph, before] = capture_on(stream);
  CUgraphNode last = add(graph, before);
  check(graph_builder().cuStreamUpdateCaptureDependencies_v2(stream, &last, nullptr, 1,
                                                             CU_STREAM_SET_CAPTURE_DEPENDENCIES),
        kBuilding);
}

std::weak_ptr<const void> lifetime_of_capture(CUstream stream) {
  using Token = std::shared_ptr<const void>;
  CUgraph graph = capture_on(stream).first;
  const Token token = std::make_shared<char>();
  auto held = std::make_unique<Token>(token);
  const CUhostFn drop = [](void* copy) { delete static_cast<Token*>(copy); };
  CUuserObject object = nullptr;
  check(driver().cuUserObjectCreate(&object, held.get(), drop, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC), kBuilding);
  static_cast<void>(held.release());  // NOLINT(bugprone-unused-return-value): the driver has it
  check(driver().cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE), kBuilding);
  return token;
}

}  // namespace upfuse::runtime
