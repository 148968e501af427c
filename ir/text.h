#pragma once

#include <llvm/Support/raw_ostream.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "upfuse/error.h"

namespace upfuse {

/// The parts written one after another, the same in every locale.
template <class... Parts>
std::string str(const Parts&... parts) {
  std::string text;
  llvm::raw_string_ostream out(text);
  (out << ... << parts);
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    text += str(first ? "" : separator, item);
    first = false;
  }
  return text;
}

template <class Range>
std::string bracketed(const Range& items) {
  return str("[", join(items), "]");
}

/// The shortest decimal that reads back as exactly `value`.
std::string exact_text(float value);
std::string fixed_text(double value, int decimals);
/// For people: "1.5 MiB".
std::string bytes_text(double bytes);
/// Users' text on one line of valid UTF-8: control characters and stray bytes are escaped.
std::string printable(std::string_view text);
/// The same in quotes.
std::string quote(std::string_view text);
/// "; did you mean 'x'?" for the nearest of `words`, or nothing when none is near.
std::string suggestion(std::string_view word, const std::vector<std::string>& words);

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(str(parts...));
}

/// For conditions that only a bug in upfuse can break.
template <class... Parts>
void ensure(bool condition, const Parts&... parts) {
  if (!condition) throw std::logic_error(str("internal error: ", parts...));
}

}  // namespace upfuse
