#include "tools/onnx/provider/lanes.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/MathExtras.h>

#include <bit>

#include "runtime/gpu/graphs.h"

namespace upfuse::onnx {

using runtime::check;
using runtime::driver;

Lanes::~Lanes() {
  const runtime::Context::Aside aside(context_);
  idle_.clear();
}

Lanes::Lane Lanes::take() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) return {runtime::new_stream(CU_STREAM_NON_BLOCKING), {context_, 0}};
  Lane lane = std::move(idle_.back());
  idle_.pop_back();
  return lane;
}

void Lanes::run(const Pipeline& pipeline, const Dims& dims, std::span<const void* const> inputs,
                std::span<void* const> outputs) {
  constexpr size_t kAlignment = 1024;
  std::vector<size_t> sizes, offsets{0};
  for (const auto& infos : {pipeline.spec().inputs(dims), pipeline.spec().outputs(dims)}) {
    for (const TensorInfo& info : infos)
      offsets.push_back(offsets.back() + llvm::alignTo(sizes.emplace_back(info.bytes()), kAlignment));
  }
  const size_t workspace_bytes = pipeline.workspace_bytes(dims), total = offsets.back() + workspace_bytes;

  const runtime::Context::Scope scope(context_);
  Lane lane = take();
  CUstream stream = lane.stream.get();
  const auto give_back = llvm::make_scope_exit([&] {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(lane));
  });
  if (total > lane.memory.size()) {
    lane.memory = {context_, 0};
    // Some to spare, so that growing lengths seldom allocate.
    lane.memory = {context_, total + total / 4};
  }
  std::vector<void*> places(offsets.size());
  llvm::transform(offsets, places.begin(), [&](size_t offset) { return lane.memory.data() + offset; });
  const auto address = [&](size_t index) { return std::bit_cast<CUdeviceptr>(places[index]); };
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (sizes[i] > 0) check(driver().cuMemcpyHtoDAsync(address(i), inputs[i], sizes[i], stream), "uploading");
  }
  pipeline.run(std::span(places).first(inputs.size()), std::span(places).subspan(inputs.size(), outputs.size()), stream,
               {dims, places.back(), workspace_bytes, /*checks_memory=*/false});
  for (size_t i = inputs.size(); i < sizes.size(); ++i) {
    if (sizes[i] > 0)
      check(driver().cuMemcpyDtoHAsync(outputs[i - inputs.size()], address(i), sizes[i], stream), "downloading");
  }
  check(driver().cuStreamSynchronize(stream), "running");
}

}  // namespace upfuse::onnx
