#pragma once

// Boxes of tensors in host or device memory, and the copies between them.

#include <llvm/ADT/SmallVector.h>

#include "ir/size.h"
#include "ir/spec/limits.h"
#include "upfuse/tensor.h"

namespace upfuse::runtime {

using Extents = llvm::SmallVector<int64_t, ir::kMaxRank>;

struct View {
  /// Null for zeros.
  char* data;
  Extents shape;
  /// In bytes.
  Extents strides;
  int64_t element_bytes;
  bool is_on_host;

  static View dense(void* data, const Extents& shape, DType dtype, Layout layout, bool is_on_host);
  [[nodiscard]] int64_t bytes() const;
  /// A negative axis leaves it as it is.
  [[nodiscard]] View narrowed(int axis, int64_t start, int64_t length) const;
  [[nodiscard]] View from(int axis, int64_t start) const;
  /// Of the same shape.
  [[nodiscard]] View zeros() const;
};

/// As in copy_kernel.cuh.
struct Copy {
  char* target;
  const char* source;
  int64_t bytes, rows, target_pitch, source_pitch;
};

/// The views have the same shape. It allocates only if `copies` has to grow.
void add_copies(const View& target, const View& source, std::vector<Copy>& copies);

}  // namespace upfuse::runtime
