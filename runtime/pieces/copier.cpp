#include "runtime/pieces/copier.h"

#include <array>
#include <bit>
#include <cstring>

#include "ir/text.h"
#include "runtime/cache/kernel_cache.h"

namespace upfuse::runtime {
namespace {

constexpr const char* kCopying = "copying a piece";
constexpr int64_t kThreads = 256, kBytesPerBlock = 4096, kMostBlocks = 4096;
constexpr size_t kMostCopies = 84;

/// As in copy_kernel.cuh. It fills the 4 KiB that a kernel's arguments may have.
struct Copies {
  int64_t blocks_each;
  std::array<Copy, kMostCopies> copies;
};

std::string kernel_source() {
  return str("#include \"copy_kernel.cuh\"\n",
             "extern \"C\" __global__ void copy_pieces(const __grid_constant__ upfuse::Copies<", kMostCopies,
             "> all) { upfuse::run_copy_kernel(all); }\n");
}

void copy_on_host(const Copy& copy) {
  for (int64_t row = 0; row < copy.rows; ++row) {
    char* const target = copy.target + row * copy.target_pitch;
    copy.source != nullptr ? std::memcpy(target, copy.source + row * copy.source_pitch, copy.bytes)
                           : std::memset(target, 0, copy.bytes);
  }
}

}  // namespace

Copier::Copier(std::optional<Context> context, bool compiles) : context_(context) {
  copies_.reserve(4 * kMostCopies);
  if (!context_ || !compiles) return;
  const Context::Aside aside(*context_);
  kernel_.emplace(*cubin_of(kernel_source(), context_->target()), "copy_pieces", compiler::Launch{.threads = kThreads});
  starts_early_ = context_->target().starts_kernels_early();
}

Copier::~Copier() {
  if (!kernel_) return;
  const Context::Aside aside(*context_);
  kernel_.reset();
}

void Copier::start(CUstream stream) {
  stream_ = stream;
  copies_.clear();
}

void Copier::add(const View& target, const View& source) {
  const size_t first = copies_.size();
  add_copies(target, source, copies_);
  if (kernel_ && !target.is_on_host && !source.is_on_host) {
    if (copies_.size() >= kMostCopies) flush();
    return;
  }
  for (const Copy& copy : std::span(copies_).subspan(first))
    target.is_on_host&& source.is_on_host ? copy_on_host(copy)
                                          : copy_by_driver(copy, source.is_on_host, target.is_on_host);
  copies_.resize(first);
}

void Copier::copy_by_driver(const Copy& copy, bool is_from_host, bool is_to_host) const {
  const Driver& api = driver();
  const auto target = std::bit_cast<CUdeviceptr>(copy.target), source = std::bit_cast<CUdeviceptr>(copy.source);
  if (copy.rows == 1) {
    return check(source == 0 ? api.cuMemsetD8Async(target, 0, copy.bytes, stream_)
                             : api.cuMemcpyAsync(target, source, copy.bytes, stream_),
                 kCopying);
  }
  if (source == 0)
    return check(api.cuMemsetD2D8Async(target, copy.target_pitch, 0, copy.bytes, copy.rows, stream_), kCopying);
  CUDA_MEMCPY2D rows{};
  rows.srcMemoryType = is_from_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  rows.srcHost = copy.source;
  rows.srcDevice = source;
  rows.srcPitch = copy.source_pitch;
  rows.dstMemoryType = is_to_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  rows.dstHost = copy.target;
  rows.dstDevice = target;
  rows.dstPitch = copy.target_pitch;
  rows.WidthInBytes = copy.bytes;
  rows.Height = copy.rows;
  check(api.cuMemcpy2DAsync(&rows, stream_), kCopying);
}

void Copier::flush() {
  for (std::span<const Copy> rest = copies_; !rest.empty();) {
    const auto count = static_cast<int64_t>(std::min(rest.size(), kMostCopies));
    Copies all{1, {}};
    for (int64_t i = 0; i < count; ++i) {
      const Copy& copy = all.copies.at(i) = rest[i];
      all.blocks_each =
          std::clamp(ceil_div(copy.bytes * copy.rows, kBytesPerBlock), all.blocks_each, kMostBlocks / count);
    }
    kernel_->launch(count * all.blocks_each, &all, stream_, starts_early_);
    rest = rest.subspan(count);
  }
  copies_.clear();
}

}  // namespace upfuse::runtime
