// A safetensors file is the length of a JSON header, the header, and the data that it indexes.

#include <llvm/Support/Endian.h>
#include <llvm/Support/JSON.h>

#include <array>

#include "ir/spec/spec.h"
#include "ir/storage.h"
#include "ir/text.h"
#include "runtime/files/file_io.h"
#include "upfuse/files.h"

namespace upfuse {
namespace {

constexpr std::array<std::pair<const char*, FileFloat>, 4> kTypes{{{"F32", {4, DType::Float32}},
                                                                   {"F16", {2, DType::Float16}},
                                                                   {"BF16", {2, DType::BFloat16}},
                                                                   {"F64", {8, DType::Float32}}}};

struct Record {
  std::string dtype;
  Ints shape, offsets;
};

std::optional<Record> read_record(const llvm::json::Value& value, int64_t data_bytes) {
  Record record;
  llvm::json::Path::Root root;
  llvm::json::ObjectMapper fields(value, root);
  const bool complete = fields && fields.map("dtype", record.dtype) && fields.map("shape", record.shape) &&
                        fields.map("data_offsets", record.offsets) && record.offsets.size() == 2;
  if (!complete || record.offsets[0] < 0 || record.offsets[0] > record.offsets[1] || record.offsets[1] > data_bytes)
    return {};
  return record;
}

/// The JSON parser recurses, so a header of nothing but brackets would overflow the stack.
bool nests_deeply(llvm::StringRef json) {
  constexpr int kDeepest = 16;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size() && depth <= kDeepest; ++i) {
    if (json[i] == '\\') {
      ++i;
    } else if (json[i] == '"') {
      in_string = !in_string;
    } else if (!in_string) {
      depth += json[i] == '[' || json[i] == '{' ? 1 : json[i] == ']' || json[i] == '}' ? -1 : 0;
    }
  }
  return depth > kDeepest;
}

}  // namespace

Tensors load_safetensors(const std::string& path, const std::set<std::string>& wanted) {
  const auto refuse = [&](const auto&... cause) { fail(quote(path), " is not a whole safetensors file: ", cause...); };
  const std::unique_ptr<llvm::MemoryBuffer> file = read_file(path);
  const llvm::StringRef bytes = file->getBuffer();
  if (std::string_view(bytes).starts_with("\x93NUMPY")) refuse("it is a .npy file, which needs a name: NAME=FILE.npy");
  if (bytes.size() < 8 || llvm::support::endian::read64le(bytes.data()) > bytes.size() - 8)
    refuse("its header is cut short");
  const llvm::StringRef json = bytes.substr(8, llvm::support::endian::read64le(bytes.data()));
  const llvm::StringRef data = bytes.substr(8 + json.size());
  if (nests_deeply(json)) refuse("its header is nested too deeply");
  llvm::Expected<llvm::json::Value> header = llvm::json::parse(json);
  if (!header) refuse("its header is not JSON: ", llvm::toString(header.takeError()));
  if (header->getAsObject() == nullptr) refuse("its header is not a JSON object");

  Tensors tensors;
  for (const auto& entry : *header->getAsObject()) {
    const std::string name = entry.first.str();
    if (name == "__metadata__") continue;
    const std::optional<Record> record = read_record(entry.second, static_cast<int64_t>(data.size()));
    if (!record) refuse("tensor ", quote(name), " is malformed or lies beyond the end");
    if (!wanted.empty() && !wanted.contains(name)) continue;
    const auto* type =
        std::find_if(kTypes.begin(), kTypes.end(), [&](const auto& known) { return record->dtype == known.first; });
    if (type == kTypes.end()) {
      if (wanted.empty()) continue;
      fail("tensor ", quote(name), " in ", quote(path), " is ", quote(record->dtype), ", not F16, BF16, F32 or F64");
    }
    std::optional<Tensor> tensor =
        read_floats(data.slice(record->offsets[0], record->offsets[1]), record->shape, type->second);
    if (!tensor) refuse("the bytes of tensor ", quote(name), " do not fit its shape ", bracketed(record->shape));
    tensors[name] = std::move(*tensor);
  }
  return tensors;
}

void save_safetensors(const std::string& path, const Tensors& tensors) {
  llvm::json::Object header;
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    if (!llvm::json::isUTF8(name) || name == "__metadata__") fail("safetensors cannot hold the name ", quote(name));
    const TensorInfo info{name, tensor.shape, tensor.dtype};
    ir::require_shape(tensor, info);
    const int64_t end = offset + static_cast<int64_t>(info.bytes());
    header[name] = llvm::json::Object{{"dtype", kTypes.at(static_cast<size_t>(tensor.dtype)).first},
                                      {"shape", tensor.shape},
                                      {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string json = str(llvm::json::Value(std::move(header)));
  json.resize(round_up(std::ssize(json), 8), ' ');
  write_file(path, [&](llvm::raw_ostream& out) {
    std::array<char, 8> length{};
    llvm::support::endian::write64le(length.data(), json.size());
    out.write(length.data(), length.size()) << json;
    for (const auto& [name, tensor] : tensors) {
      const TensorInfo info{name, tensor.shape, tensor.dtype};
      std::vector<char> narrow(tensor.dtype == DType::Float32 ? 0 : info.bytes());
      if (!narrow.empty()) encode(tensor, info, narrow.data());
      out.write(narrow.empty() ? reinterpret_cast<const char*>(tensor.values.data()) : narrow.data(), info.bytes());
    }
  });
}

}  // namespace upfuse
