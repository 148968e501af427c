// Sizes as the command line gives them.

#include <cmath>

#include "tools/cli/commands.h"

namespace upfuse::cli {

void read_sizes(const char* option, const std::string& text, Dims& sizes) {
  for (const llvm::StringRef setting : llvm::split(text, ',')) {
    const auto [name, size] = setting.rsplit('=');
    if (size.trim().getAsInteger(10, sizes[name.trim().str()]))
      throw UsageError(str(option, " takes NAME=SIZE, with commas between several, not '", text, "'"));
  }
}

size_t read_bytes(const char* option, const std::string& text) {
  const std::string lower = llvm::StringRef(text).trim().lower();
  llvm::StringRef rest = lower;
  rest.consume_back("b");
  const bool is_binary = rest.consume_back("i");
  const size_t power = rest.empty() ? 0 : llvm::StringRef("kmgt").find(rest.back()) + 1;
  double number = 0;
  const bool is_read = !rest.drop_back(power > 0 ? 1 : 0).trim().getAsDouble(number) && (power > 0 || !is_binary);
  const double bytes = number * std::pow(is_binary ? 1024 : 1000, power);
  if (!is_read || !(bytes >= 1 && bytes < 0x1p62))
    throw UsageError(str(option, " takes an amount such as 2GB or 512MiB, not '", text, "'"));
  return static_cast<size_t>(bytes);
}

}  // namespace upfuse::cli
