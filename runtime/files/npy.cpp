// A .npy file is a magic string, a version, the length of a header, the header as a Python dict, and the data.

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/Regex.h>

#include <algorithm>
#include <array>

#include "ir/reference/walk.h"
#include "ir/spec/spec.h"
#include "ir/text.h"
#include "runtime/files/file_io.h"
#include "runtime/files/mistaken_files.h"
#include "runtime/files/write_file.h"
#include "upfuse/files.h"

namespace upfuse {
namespace {

/// NumPy's own limit.
constexpr size_t kMaxHeaderBytes = 10000;

}  // namespace

Tensor load_npy(const std::string& path) {
  const auto refuse = [&](const auto&... cause) { fail(quote(path), " is not a whole .npy file: ", cause...); };
  const std::unique_ptr<llvm::MemoryBuffer> file = read_file(path);
  llvm::StringRef bytes = file->getBuffer();
  if (!bytes.consume_front("\x93NUMPY")) {
    refuse(recognise_mistake(bytes).value_or(starts_as_safetensors(bytes)
                                                 ? "it is a safetensors file, which is given without NAME="
                                                 : "it does not start like one"));
  }
  if (bytes.size() < 6) refuse("its header is cut short");
  if (bytes[0] < 1 || bytes[0] > 3 || bytes[1] != 0) refuse("its format version is not 1.0, 2.0 or 3.0");
  const bool short_length = bytes[0] == 1;
  const size_t length = short_length ? llvm::support::endian::read16le(bytes.data() + 2)
                                     : llvm::support::endian::read32le(bytes.data() + 2);
  bytes = bytes.drop_front(short_length ? 4 : 6);
  if (length > bytes.size()) refuse("its header is cut short");
  if (length > kMaxHeaderBytes) refuse("its header has more than ", kMaxHeaderBytes, " bytes");

  const auto field = [&](const char* key, const char* pattern) {
    llvm::SmallVector<llvm::StringRef> groups;
    if (!llvm::Regex(str("'", key, "': *", pattern)).match(bytes.take_front(length), &groups))
      refuse("its header lacks ", key);
    return groups[1];
  };
  const llvm::StringRef type = field("descr", "'([^']*)'");
  if (type != "<f2" && type != "<f4" && type != "<f8") {
    fail(quote(path), " holds ", quote(type), ", not little-endian float16, float32 or float64");
  }
  llvm::SmallVector<llvm::StringRef> sizes;
  llvm::SplitString(field("shape", "\\((([0-9]+, *)*[0-9]*)\\)"), sizes, ", ");
  Ints shape(sizes.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis].getAsInteger(10, shape[axis])) refuse("its shape is too large");
  }
  std::optional<Tensor> tensor =
      read_floats(bytes.drop_front(length), shape, {type[2] - '0', type == "<f2" ? DType::Float16 : DType::Float32});
  if (!tensor) refuse("its bytes do not fit its shape ", bracketed(shape));
  if (field("fortran_order", "(True|False)") == "False" || tensor->values.empty()) return std::move(*tensor);

  Ints strides = strides_of(Ints(shape.rbegin(), shape.rend()));
  std::reverse(strides.begin(), strides.end());
  tensor->values =
      ir::tabulate(shape, [&](const Ints& index) { return tensor->values[ir::offset_of(index, strides)]; }).values;
  return std::move(*tensor);
}

void save_npy(const std::string& path, const Tensor& tensor) {
  constexpr int64_t kBytesBeforeHeader = 10, kDataAlignment = 64;
  ir::require_shape(tensor, {path, tensor.shape});
  const DType dtype = tensor.dtype == DType::Float16 ? DType::Float16 : DType::Float32;
  std::string header = str("{'descr': '<f", size_of(dtype), "', 'fortran_order': False, 'shape': (", join(tensor.shape),
                           tensor.shape.size() == 1 ? "," : "", "), }");
  header.resize(round_up(kBytesBeforeHeader + std::ssize(header) + 1, kDataAlignment) - kBytesBeforeHeader, ' ');
  header.back() = '\n';
  if (header.size() > kMaxHeaderBytes) fail("a .npy file cannot hold ", tensor.shape.size(), " axes");
  write_file(path, [&](llvm::raw_ostream& out) {
    std::array<char, 4> version_and_length{1, 0};
    llvm::support::endian::write16le(&version_and_length[2], header.size());
    (out << "\x93NUMPY").write(version_and_length.data(), version_and_length.size()) << header;
    write_floats(out, tensor, dtype);
  });
}

}  // namespace upfuse
