#include "ir/spec/source.h"

#include <llvm/Support/Regex.h>

#include <algorithm>
#include <array>

#include "ir/text.h"

namespace upfuse::ir {
namespace {

constexpr size_t kLongestLine = 200;

struct Slip {
  const char *pattern, *advice;
};

// Each of these derails YAML in many ways, so the line says more about the cause than the error does.
constexpr std::array<Slip, 9> kSlips{{
    {"^[ -]*\t[ \t]*[^ \t]", "YAML is indented with spaces, not tabs"},
    {"^```", "remove the Markdown fence"},
    {"\u00a0", "replace the no-break space with a plain one"},
    {"\u2212|\u2013|\u2018|\u2019|\u201c|\u201d", "replace typographic dashes and quotes with plain ones"},
    {"(^|[^a-z])\\( *-?[0-9a-z_]+ *,", "write a list as [2, 2], not (2, 2)"},
    {": +-?[0-9]+,[0-9]", "write numbers without commas, as 0.5 or 1024, and a list as [2, 2]"},
    {"[a-z]:[^ \t]", "YAML needs a space after the colon"},
    {"^ *-[A-Za-z]", "YAML needs a space after the dash"},
    {"[[ ]None *([],}]|$)", "YAML writes None as null"},
}};

std::string advice_on(llvm::StringRef line) {
  const llvm::StringRef code = line.ltrim(' ').take_front() == "#" ? "" : line.split(" #").first;
  const auto* slip = std::find_if(kSlips.begin(), kSlips.end(),
                                  [&](const Slip& known) { return llvm::Regex(known.pattern).match(code); });
  return slip == kSlips.end() ? "" : str("\nnote: ", slip->advice);
}

}  // namespace

void Source::fail_at(Place place, const std::string& message) const {
  llvm::StringRef rest = text;
  llvm::StringRef previous;
  for (int line = 0; line < place.line; ++line) std::tie(previous, rest) = rest.split('\n');
  std::string line = rest.split('\n').first.str();
  std::erase_if(line, [](char c) { return c == '\r' || c == '\0'; });
  const size_t column = std::clamp<int64_t>(place.column, 0, std::ssize(line));
  const size_t skipped = column < kLongestLine ? 0 : column - kLongestLine / 2;
  line = line.substr(skipped, kLongestLine);

  std::string advice = advice_on(line);
  // A line without a colon runs on into the next, where YAML then stumbles.
  if (advice.empty() && message.starts_with("invalid YAML")) advice = advice_on(previous.take_front(kLongestLine));
  std::replace(line.begin(), line.end(), '\t', ' ');
  const std::string before = printable(line.substr(0, column - skipped));
  const auto indent = std::count_if(before.begin(), before.end(), [](char c) { return (c & 0xc0) != 0x80; });
  fail(printable(origin), ":", place.line + 1, ":", column + 1, ": error: ", printable(message), "\n", printable(line),
       "\n", std::string(indent, ' '), "^", advice);
}

}  // namespace upfuse::ir
