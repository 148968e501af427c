#include "ir/text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>

#include <array>
#include <charconv>

namespace upfuse {

std::string exact_text(float value) {
  std::array<char, 32> buffer{};
  return {buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value).ptr};
}

std::string fixed_text(double value, int decimals) {
  std::array<char, 400> buffer{};
  return {buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value, std::chars_format::fixed, decimals).ptr};
}

std::string bytes_text(double bytes) {
  if (bytes < 1024) return fixed_text(bytes, 0) + " B";
  for (const char* unit : {" KiB", " MiB"}) {
    bytes /= 1024;
    if (bytes < 1024) return fixed_text(bytes, 1) + unit;
  }
  return fixed_text(bytes / 1024, 2) + " GiB";
}

std::string printable(std::string_view text) {
  std::string result;
  for (llvm::StringRef rest = text; !rest.empty();) {
    const unsigned char lead = *rest.bytes_begin();
    const bool is_control =
        lead < ' ' || lead == 0x7f || (lead == 0xc2 && rest.size() > 1 && rest.bytes_begin()[1] < 0xa0);
    const bool plain = !is_control && llvm::isLegalUTF8Sequence(rest.bytes_begin(), rest.bytes_end());
    const llvm::StringRef character = rest.take_front(plain ? llvm::getNumBytesForUTF8(lead) : 1);
    result += plain ? character.str() : "\\x" + llvm::toHex(character);
    rest = rest.drop_front(character.size());
  }
  return result;
}

std::string quote(std::string_view text) { return "'" + printable(text) + "'"; }

std::string suggestion(std::string_view word, const std::vector<std::string>& words) {
  constexpr size_t kLongestWord = 64;  // the search is quadratic in it
  if (word.size() > kLongestWord) return "";
  const std::string wanted = llvm::StringRef(word).lower();
  const std::string* nearest = nullptr;
  auto limit = static_cast<unsigned>(std::max<size_t>(2, word.size() / 2));
  for (const std::string& candidate : words) {
    const unsigned distance = llvm::StringRef(wanted).edit_distance(llvm::StringRef(candidate).lower(), true, limit);
    if (distance < limit || (distance == limit && nearest == nullptr)) {
      nearest = &candidate;
      limit = distance;
    }
  }
  return nearest != nullptr ? str("; did you mean ", quote(*nearest), "?") : "";
}

}  // namespace upfuse
