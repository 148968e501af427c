#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

#include "compiler/plan/plan.h"

namespace upfuse::runtime {

/// A buffer as a launch is given it. The type and the layout matter only for a weight.
struct Location {
  const void* address = nullptr;
  DType dtype = DType::Float32;
  Layout layout = Layout::Contiguous;
};

/// A tensor map for one value of the dims, in bytes. It lacks only the buffer's address.
struct TensorMapShape {
  DType dtype;
  int64_t offset;
  std::vector<uint64_t> sizes, strides;
  std::vector<uint32_t> box, steps;
  int64_t swizzle_bytes;
  bool rounds_to_tf32;
};

/// The struct that a kernel takes, laid out for one value of the dims.
class KernelArguments {
 public:
  /// CUDA's limit.
  static constexpr size_t kMostWords = 4095;
  struct alignas(64) Block {
    int64_t words[kMostWords];  // NOLINT(modernize-avoid-c-arrays): it must stay uninitialised
  };
  /// Writes the 128 bytes of a tensor map.
  using Encoder = void (*)(void* map, const void* address, const TensorMapShape& shape);

  KernelArguments() = default;
  KernelArguments(const compiler::Step& step, std::span<const int64_t> dims);

  /// Returns the words that are used.
  std::span<const int64_t> fill(Block& block, llvm::function_ref<Location(compiler::BufferId)> locate,
                                Encoder encode) const;

 private:
  struct Hole {
    size_t word;
    compiler::BufferId buffer;
  };

  Ints words_;
  std::vector<Hole> pointers_, formats_;
  std::vector<std::pair<Hole, TensorMapShape>> maps_;
};

}  // namespace upfuse::runtime
