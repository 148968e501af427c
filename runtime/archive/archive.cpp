#include "runtime/archive/archive.h"

namespace upfuse::runtime {

// Each entry is "PATH LENGTH\nVALUE\n".
Archive::Archive(llvm::StringRef bytes) : reads_(true) {
  while (!bytes.empty()) {
    const auto [line, rest] = bytes.split('\n');
    const auto [path, digits] = line.split(' ');
    size_t length = 0;
    if (digits.getAsInteger(10, length) || length >= rest.size() || rest[length] != '\n' ||
        !entries_.emplace(path, rest.take_front(length)).second) {
      fail("its entry ", quote(path.take_front(80)), " is malformed");
    }
    bytes = rest.drop_front(length + 1);
  }
}

std::string Archive::bytes() const {
  std::string bytes;
  for (const auto& [path, value] : entries_) bytes += str(path, " ", value.size(), "\n", value, "\n");
  return bytes;
}

void Archive::require_all_read() const {
  if (!entries_.empty()) fail("this upfuse does not know its entry ", quote(entries_.begin()->first.substr(0, 80)));
}

void Archive::require(bool condition) const {
  if (!condition) fail("this upfuse does not know the value of its entry ", quote(path_));
}

bool Archive::text(std::string& value) {
  if (!reads_) {
    ensure(entries_.emplace(path_, value).second, "two fields are named ", path_);
    return true;
  }
  auto entry = entries_.extract(path_);
  if (entry) value = std::move(entry.mapped());
  return !entry.empty();
}

void fields(Archive& archive, bool& value) { archive.choice(value, {{false, "0"}, {true, "1"}}); }

void fields(Archive& archive, Size& value) {
  std::string text = value.postfix();
  if (!archive.text(text) || !archive.reads()) return;
  const std::optional<Size> size = Size::from_postfix(text, archive.dim_hints);
  archive.require(size.has_value());
  value = *size;
}

}  // namespace upfuse::runtime
