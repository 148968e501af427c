#include "runtime/execute/cudnn_convolution.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/toolchain/nvrtc.h"
#include "ir/storage.h"
#include "ir/text.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/gpu/stopwatch.h"

namespace upfuse::runtime {
namespace {

constexpr int64_t kMaxConfigurations = 64;
constexpr int kMaxTimed = 12;
constexpr size_t kMaxSizesKept = 256;

/// cuDNN has no 1D convolution, so one gets a height of 1.
Ints with_height(Ints values, size_t place, int64_t height) {
  if (values.size() == place + 1) values.insert(values.end() - 1, height);
  return values;
}

Descriptor describe_tensor(const compiler::CudnnCall& call, const Ints& dims, int64_t id) {
  const Ints shape = with_height(evaluate(call.shapes[id], dims), 2, 1);
  const cudnnDataType_t type = call.dtype == DType::Float32   ? CUDNN_DATA_FLOAT
                               : call.dtype == DType::Float16 ? CUDNN_DATA_HALF
                                                              : CUDNN_DATA_BFLOAT16;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides_of(shape, call.layout))
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Ints{id})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Ints{16})
      .finalize("describing a tensor");
}

/// Results must repeat and keep the spec's precision, a NaN must stay in its place, and nothing may compile.
bool is_usable(const Descriptor& configuration, bool allows_tensor_cores) {
  const Descriptor engine =
      configuration.children(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  for (const auto note : engine.values<cudnnBackendNumericalNote_t>(
           CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT)) {
    const bool harmless = note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
                          (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && allows_tensor_cores);
    if (!harmless) return false;
  }
  const auto notes = engine.values<cudnnBackendBehaviorNote_t>(
      CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  return std::count(notes.begin(), notes.end(), CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

}  // namespace

std::string describe(const compiler::CudnnCall& call) {
  std::string text = str(call.transposed, call.allows_tensor_cores, bracketed(call.stride), bracketed(call.padding),
                         bracketed(call.dilation), name_of(call.dtype), name_of(call.layout));
  for (const Shape& shape : call.shapes) text += bracketed(shape);
  return text;
}

CudnnConvolution::CudnnConvolution(const Context& context, compiler::CudnnCall call, const Ints& dims)
    : call_(std::move(call)), tuned_dims_(dims) {
  const std::string problem =
      str("cuDNN ", cudnn().cudnnGetVersion(), " on ", context.card(), describe(call_), bracketed(dims));
  const std::vector<Descriptor> candidates = configurations(dims);
  const std::string key = compiler::hash_text(problem);
  size_t index = 0;
  if (llvm::StringRef(read_cache(key).value_or("")).getAsInteger(10, index) || index >= candidates.size()) {
    index = fastest(context, candidates).value_or(candidates.size());
    if (index < candidates.size()) write_cache(key, str(index));
  }
  if (const std::optional<Engine> engine = index < candidates.size() ? build(candidates[index]) : std::nullopt) {
    engines_.emplace(dims, *engine);
  }
  engine_for(dims);
  static std::once_flag started;
  std::call_once(started, stop_destroying_at_exit);
}

Descriptor CudnnConvolution::graph_for(const Ints& dims) const {
  const Descriptor input = describe_tensor(call_, dims, 0);
  const Descriptor weights = describe_tensor(call_, dims, 1);
  const Descriptor output = describe_tensor(call_, dims, 2);
  const Ints padding = with_height(call_.padding, 0, 0);
  const Descriptor convolution =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Ints{std::ssize(padding)})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding)
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding)
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, with_height(call_.dilation, 0, 1))
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, with_height(call_.stride, 0, 1))
          .finalize("describing a convolution");
  const bool back = call_.transposed;
  const Descriptor operation =
      Descriptor(back ? CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR
                      : CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
          .set(back ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY : CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, input)
          .set(back ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W : CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, weights)
          .set(back ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX : CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, output)
          .set(back ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC
                    : CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
               convolution)
          .set(back ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA : CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
               CUDNN_TYPE_FLOAT, 1.0F)
          .set(back ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA : CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
               CUDNN_TYPE_FLOAT, 0.0F)
          .finalize("checking a convolution");
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle_.get())
      .finalize("checking a convolution");
}

std::vector<Descriptor> CudnnConvolution::configurations(const Ints& dims) const {
  const Descriptor graph = graph_for(dims);
  std::vector<Descriptor> usable;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristic.try_finalize()) continue;
    for (const Descriptor& configuration :
         heuristic.children(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMaxConfigurations)) {
      if (is_usable(configuration, call_.allows_tensor_cores)) usable.push_back(configuration);
    }
  }
  return usable;
}

std::optional<CudnnConvolution::Engine> CudnnConvolution::build(const Descriptor& configuration) const {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_.get())
      .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
  if (!plan.try_finalize()) return {};
  return Engine{plan, static_cast<size_t>(
                          plan.values<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1).at(0))};
}

std::optional<size_t> CudnnConvolution::fastest(const Context& context,
                                                const std::vector<Descriptor>& candidates) const {
  std::vector<DeviceMemory> memory;
  std::vector<void*> tensors;
  for (const Shape& shape : call_.shapes) {
    memory.emplace_back(context, elements(shape).hint() * size_of(call_.dtype))
        .fill(0x35, nullptr);  // a small number in every type
    tensors.push_back(memory.back().data());
  }
  const Stopwatch stopwatch(context);
  std::optional<size_t> best;
  double least = INFINITY;
  int timed = 0;
  for (size_t i = 0; i < candidates.size() && timed < kMaxTimed; ++i) {
    const std::optional<Engine> engine = build(candidates[i]);
    if (!engine) continue;
    try {
      const DeviceMemory workspace(context, engine->workspace_bytes);
      const auto work = [&](CUstream stream) { execute(*engine, tensors.data(), workspace.data(), stream); };
      double ms = stopwatch.median_ms(work, 1, /*as_graph=*/false);
      if (ms < 1.3 * least) ms = stopwatch.median_ms(work, 5, /*as_graph=*/false);
      if (ms < least) best = i;
      least = std::min(least, ms);
      ++timed;
    } catch (const Error&) {
      // After a refusal or a lack of memory the next may do, but a fault on the GPU ends the context.
      context.synchronize("timing an engine of cuDNN; use the fused backend");
    }
  }
  return best;
}

const CudnnConvolution::Engine& CudnnConvolution::engine_for(const Ints& dims) {
  if (engines_.contains(dims)) return engines_.at(dims);
  // The timed engine stays: the heuristics might replace it by one that needs more workspace.
  if (engines_.size() >= kMaxSizesKept)
    std::erase_if(engines_, [&](const auto& entry) { return entry.first != tuned_dims_; });
  for (const Descriptor& configuration : configurations(dims)) {
    if (const std::optional<Engine> engine = build(configuration)) return engines_.emplace(dims, *engine).first->second;
  }
  fail("cuDNN has no deterministic engine of the spec's precision for the convolution from ",
       bracketed(evaluate(call_.shapes[0], dims)), " to ", bracketed(evaluate(call_.shapes[2], dims)),
       "; use the fused backend");
}

size_t CudnnConvolution::workspace_bytes(const Ints& dims) {
  const std::lock_guard lock(mutex_);
  return engine_for(dims).workspace_bytes;
}

void CudnnConvolution::run(const Ints& dims, void* const* tensors, std::span<char> workspace, CUstream stream) {
  const std::lock_guard lock(mutex_);
  const Engine& engine = engine_for(dims);
  ensure(engine.workspace_bytes <= workspace.size(), "cuDNN's workspace has grown");
  execute(engine, tensors, workspace.data(), stream);
  // Its first run makes more statics.
  static std::once_flag ran;
  std::call_once(ran, stop_destroying_at_exit);
}

void CudnnConvolution::execute(const Engine& engine, void* const* tensors, void* workspace, CUstream stream) const {
  // Not a Descriptor, which would allocate.
  constexpr const char* kTaking = "taking the tensors";
  constexpr std::array<int64_t, 3> kIds{0, 1, 2};
  const Cudnn& api = cudnn();
  cudnnBackendDescriptor_t pack = nullptr;
  check(api.cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack), kTaking);
  const auto destroy = llvm::make_scope_exit([&] { api.cudnnBackendDestroyDescriptor(pack); });
  check(api.cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3, tensors),
        kTaking);
  check(api.cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, 3, kIds.data()),
        kTaking);
  check(api.cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace),
        kTaking);
  check(api.cudnnBackendFinalize(pack), kTaking);
  check(api.cudnnSetStream(handle_.get(), stream), "taking the stream");
  check(api.cudnnBackendExecute(handle_.get(), engine.plan.get(), pack), "running a convolution");
}

}  // namespace upfuse::runtime
