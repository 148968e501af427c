// A safetensors file is the length of a JSON header, the header, and the data that it indexes.

#include "runtime/files/safetensors.h"

#include <llvm/Support/Endian.h>

#include <algorithm>
#include <array>

#include "ir/spec/spec.h"
#include "ir/text.h"
#include "runtime/files/file_io.h"
#include "runtime/files/mistaken_files.h"
#include "runtime/files/write_file.h"
#include "upfuse/files.h"

namespace upfuse {
namespace {

constexpr std::array<std::pair<const char*, FileFloat>, 4> kTypes{{{"F32", {4, DType::Float32}},
                                                                   {"F16", {2, DType::Float16}},
                                                                   {"BF16", {2, DType::BFloat16}},
                                                                   {"F64", {8, DType::Float32}}}};
/// The format's own limit.
constexpr size_t kMaxHeaderBytes = 100'000'000;

/// The tensors must fill the data, with no overlap and no gap.
void check_offsets(const TensorRecords& records, int64_t data_bytes, const std::string& complaint) {
  std::multimap<Ints, std::string_view> in_order;
  for (const auto& [name, record] : records) in_order.emplace(record.offsets, name);
  int64_t end = 0;
  for (const auto& [offsets, name] : in_order) {
    if (offsets[0] < 0 || offsets[0] > offsets[1] || offsets[1] > data_bytes)
      fail(complaint, "tensor ", quote(name), " lies beyond the end");
    if (offsets[0] != end)
      fail(complaint, "tensor ", quote(name), offsets[0] < end ? " overlaps another" : " comes after a gap");
    end = offsets[1];
  }
  if (end != data_bytes) fail(complaint, "its last ", data_bytes - end, " bytes belong to no tensor");
}

}  // namespace

SafetensorsFile read_safetensors(const std::string& path, const std::set<std::string>& wanted) {
  const std::string complaint = quote(path) + " is not a whole safetensors file: ";
  const auto refuse = [&](const auto&... cause) { fail(complaint, cause...); };
  const std::unique_ptr<llvm::MemoryBuffer> file = read_file(path);
  const llvm::StringRef bytes = file->getBuffer();
  const bool starts_right = bytes.size() <= 8 || bytes[8] == '{';
  if (!starts_right || bytes.size() < 8 || llvm::support::endian::read64le(bytes.data()) > bytes.size() - 8)
    refuse(recognise_mistake(bytes).value_or(starts_right ? "its header is cut short" : "it does not start like one"));
  const llvm::StringRef json = bytes.substr(8, llvm::support::endian::read64le(bytes.data()));
  const llvm::StringRef data = bytes.substr(8 + json.size());
  if (json.size() > kMaxHeaderBytes) refuse("its header has more than ", kMaxHeaderBytes, " bytes");
  TensorRecords records = parse_header(json, complaint);
  check_offsets(records, std::ssize(data), complaint);

  Tensors tensors;
  for (const auto& entry : records) {
    const std::string& name = entry.first;
    const TensorRecord& record = entry.second;
    const Ints& offsets = record.offsets;
    if (!wanted.empty() && !wanted.contains(name)) continue;
    const auto* type =
        std::find_if(kTypes.begin(), kTypes.end(), [&](const auto& known) { return record.dtype == known.first; });
    if (type == kTypes.end()) {
      if (wanted.empty()) continue;
      fail("tensor ", quote(name), " in ", quote(path), " is ", quote(record.dtype), ", not F16, BF16, F32 or F64");
    }
    std::optional<Tensor> tensor = read_floats(data.slice(offsets[0], offsets[1]), record.shape, type->second);
    if (!tensor) refuse("the bytes of tensor ", quote(name), " do not fit its shape ", bracketed(record.shape));
    tensors[name] = std::move(*tensor);
  }
  return {std::move(tensors), std::move(records)};
}

Tensors load_safetensors(const std::string& path, const std::set<std::string>& wanted) {
  return read_safetensors(path, wanted).tensors;
}

void save_safetensors(const std::string& path, const Tensors& tensors) {
  TensorRecords records;
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const TensorInfo info{name, tensor.shape, tensor.dtype};
    ir::require_shape(tensor, info);
    const int64_t end = offset + static_cast<int64_t>(info.bytes());
    records[name] = {kTypes.at(static_cast<size_t>(tensor.dtype)).first, tensor.shape, {offset, end}};
    offset = end;
  }
  std::string json = print_header(records);
  json.resize(round_up(std::ssize(json), 8), ' ');
  write_file(path, [&](llvm::raw_ostream& out) {
    std::array<char, 8> length{};
    llvm::support::endian::write64le(length.data(), json.size());
    out.write(length.data(), length.size()) << json;
    for (const auto& [name, tensor] : tensors) write_floats(out, tensor, tensor.dtype);
  });
}

}  // namespace upfuse
