#pragma once

#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/raw_ostream.h>

#include <optional>

#include "ir/size.h"
#include "upfuse/tensor.h"

namespace upfuse {

/// Both of these refuse a git-lfs pointer.
std::unique_ptr<llvm::MemoryBuffer> read_file(const std::string& path);
/// At most the first `bytes`, so that a huge or endless file costs nothing.
std::string read_start(const std::string& path, size_t bytes);

/// How a file stores floats. Doubles have no DType.
struct FileFloat {
  int64_t size;
  DType dtype;
};

/// Nothing unless `data` holds exactly a tensor of that shape.
std::optional<Tensor> read_floats(llvm::StringRef data, const Ints& shape, FileFloat type);
void write_floats(llvm::raw_ostream& out, const Tensor& tensor, DType dtype);

}  // namespace upfuse
