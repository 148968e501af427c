#include "runtime/files/safetensors_header.h"

#include <llvm/Support/JSON.h>

#include "ir/text.h"

namespace upfuse {
namespace {

constexpr const char* kMetadata = "__metadata__";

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

TensorRecords parse_header(std::string_view json, const std::string& complaint) {
  if (nests_deeply(json)) fail(complaint, "its header is nested too deeply");
  llvm::Expected<llvm::json::Value> header = llvm::json::parse(json);
  if (!header) fail(complaint, "its header is not JSON: ", llvm::toString(header.takeError()));
  if (header->getAsObject() == nullptr) fail(complaint, "its header is not a JSON object");
  TensorRecords records;
  for (const auto& entry : *header->getAsObject()) {
    const std::string name = entry.first.str();
    if (name == kMetadata) continue;
    TensorRecord& record = records[name];
    llvm::json::Path::Root root;
    llvm::json::ObjectMapper fields(entry.second, root);
    const bool complete = fields && fields.map("dtype", record.dtype) && fields.map("shape", record.shape) &&
                          fields.map("data_offsets", record.offsets) && record.offsets.size() == 2;
    if (!complete) fail(complaint, "tensor ", quote(name), " is malformed");
  }
  return records;
}

std::string print_header(const TensorRecords& records) {
  llvm::json::Object header;
  for (const auto& [name, record] : records) {
    if (!llvm::json::isUTF8(name) || name == kMetadata) fail("safetensors cannot hold the name ", quote(name));
    header[name] =
        llvm::json::Object{{"dtype", record.dtype}, {"shape", record.shape}, {"data_offsets", record.offsets}};
  }
  return str(llvm::json::Value(std::move(header)));
}

}  // namespace upfuse
