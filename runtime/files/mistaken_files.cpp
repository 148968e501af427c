#include "runtime/files/mistaken_files.h"

#include <llvm/ADT/StringRef.h>

#include "ir/text.h"

namespace upfuse {

void refuse_lfs_pointer(const std::string& path, std::string_view bytes) {
  if (bytes.starts_with("version https://git-lfs."))
    fail(quote(path), " is a git-lfs pointer, not the file itself; fetch that with 'git lfs pull'");
}

std::optional<std::string> recognise_mistake(std::string_view bytes) {
  constexpr size_t kBytesToSearch = 1 << 16;
  const std::string start = llvm::StringRef(bytes).take_front(kBytesToSearch).ltrim().lower();
  if (bytes.empty()) return "it is empty";
  if (bytes.starts_with("\x93NUMPY")) return "it is a .npy file, which needs a name: NAME=FILE.npy";
  if (bytes.starts_with("PK\x03\x04")) return "it is a zip file, as torch.save and numpy.savez write";
  if (bytes.starts_with("\x80\x02\x8a\x0a")) return "it is a pickle, as torch.save wrote before PyTorch 1.6";
  if (start.starts_with("<!doctype html") || start.starts_with("<html"))
    return "it is a web page; download the file from its raw link";
  if (start.starts_with("{") && llvm::StringRef(start).contains("\"weight_map\""))
    return "it is the index of a sharded checkpoint; give the shards that it lists, each with its own --tensors";
  return {};
}

}  // namespace upfuse
