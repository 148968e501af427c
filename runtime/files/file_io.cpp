#include "runtime/files/file_io.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/FileSystem.h>

#include <bit>
#include <cerrno>
#include <cmath>
#include <cstdio>

#include "ir/parallel.h"
#include "ir/spec/limits.h"
#include "ir/storage.h"
#include "ir/text.h"
#include "upfuse/files.h"

namespace upfuse {

namespace fs = llvm::sys::fs;

std::unique_ptr<llvm::MemoryBuffer> read_file(const std::string& path) {
  auto buffer = llvm::MemoryBuffer::getFile(path, false, false);
  if (!buffer) fail("cannot read ", quote(path), ": ", buffer.getError().message());
  return std::move(*buffer);
}

std::string read_start(const std::string& path, size_t bytes) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  std::string start(bytes, '\0');
  if (file) start.resize(std::fread(start.data(), 1, bytes, file.get()));
  const std::error_code error(errno, std::generic_category());
  if (!file || std::ferror(file.get()) != 0) fail("cannot read ", quote(path), ": ", error.message());
  return start;
}

// Not llvm::writeToOutput, which installs signal handlers in the host process.
void write_file(const std::string& path, const std::function<void(llvm::raw_ostream&)>& write) {
  const auto check = [&](std::error_code error) {
    if (error) fail("cannot write ", quote(path), ": ", error.message());
  };
  const auto write_to = [&](const std::string& name) {
    std::error_code error;
    llvm::raw_fd_ostream out(name, error);
    check(error);
    write(out);
    out.close();
    error = out.error();
    out.clear_error();
    check(error);
  };
  // A rename would replace a device or a pipe, or a link in place of its target.
  if (fs::exists(path) && !fs::is_regular_file(path)) return write_to(path);
  llvm::SmallString<128> target;
  if (fs::real_path(path, target)) target = path;
  llvm::SmallString<32> suffix;
  fs::createUniquePath(".%%%%%%%%%%%%.tmp", suffix, false);
  const std::string temporary = str(target, suffix);
  const auto tidy = llvm::make_scope_exit([&] { static_cast<void>(fs::remove(temporary)); });
  write_to(temporary);
  check(fs::rename(temporary, target));
}

void save_file(const std::string& path, std::string_view contents) {
  write_file(path, [&](llvm::raw_ostream& out) { out << contents; });
}

std::optional<Tensor> read_floats(llvm::StringRef data, const Ints& shape, FileFloat type) {
  // An empty tensor still has strides.
  double extent = 1;
  for (const int64_t size : shape) extent *= size < 0 ? INFINITY : static_cast<double>(std::max<int64_t>(1, size));
  if (extent > ir::kMaxElements || product(shape) * type.size != std::ssize(data)) return {};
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

}  // namespace upfuse
