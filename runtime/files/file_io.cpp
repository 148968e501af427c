#include "runtime/files/file_io.h"

#include <llvm/Support/Endian.h>

#include <bit>
#include <cerrno>
#include <cstdio>

#include "ir/parallel.h"
#include "ir/spec/limits.h"
#include "ir/storage.h"
#include "ir/text.h"
#include "runtime/files/mistaken_files.h"

namespace upfuse {

std::unique_ptr<llvm::MemoryBuffer> read_file(const std::string& path) {
  auto buffer = llvm::MemoryBuffer::getFile(path, false, false);
  if (!buffer) fail("cannot read ", quote(path), ": ", buffer.getError().message());
  refuse_lfs_pointer(path, (*buffer)->getBuffer());
  return std::move(*buffer);
}

std::string read_start(const std::string& path, size_t bytes) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  std::string start(bytes, '\0');
  if (file) start.resize(std::fread(start.data(), 1, bytes, file.get()));
  const std::error_code error(errno, std::generic_category());
  if (!file || std::ferror(file.get()) != 0) fail("cannot read ", quote(path), ": ", error.message());
  refuse_lfs_pointer(path, start);
  return start;
}

std::optional<Tensor> read_floats(llvm::StringRef data, const Ints& shape, FileFloat type) {
  if (!ir::is_within_limits(shape) || product(shape) * type.size != std::ssize(data)) return {};
  Tensor tensor{shape, std::vector<float>(data.size() / type.size), type.dtype};
  parallel_for(std::ssize(tensor.values), kElementGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      tensor.values[i] =
          type.size == 8
              ? static_cast<float>(std::bit_cast<double>(llvm::support::endian::read64le(data.data() + i * 8)))
              : load_element(data.data(), i, type.dtype);
    }
  });
  return tensor;
}

void write_floats(llvm::raw_ostream& out, const Tensor& tensor, DType dtype) {
  const TensorInfo info{"", tensor.shape, dtype};
  std::vector<char> narrow(dtype == DType::Float32 ? 0 : info.bytes());
  if (!narrow.empty()) encode(tensor, info, narrow.data());
  out.write(narrow.empty() ? reinterpret_cast<const char*>(tensor.values.data()) : narrow.data(), info.bytes());
}

}  // namespace upfuse
