#include "tools/cli/output.h"

#include <llvm/Support/FileSystem.h>

#include "ir/text.h"
#include "tools/cli/commands.h"

namespace upfuse::cli {
namespace {

namespace fs = llvm::sys::fs;

constexpr const char* kStandardOutput = "/dev/stdout";

}  // namespace

Output::Output(const std::string& path, std::vector<std::string> inputs)
    : path_(path == "-" ? kStandardOutput : path), inputs_(std::move(inputs)) {
  for (const std::string& input : inputs_) {
    // A terminal may well be both.
    if (fs::is_regular_file(input) && fs::equivalent(path_, input))
      throw UsageError(
          str("writing ", quote(path_), " would destroy the input ", quote(input), "; give another --output"));
  }
}

Output Output::operator/(const std::string& name) const {
  return {str(path_, path_.ends_with("/") ? "" : "/", name), inputs_};
}

bool Output::is_standard_output() const { return path_ == kStandardOutput || fs::equivalent(path_, kStandardOutput); }

void Output::refuse_terminal() const {
  if (is_standard_output() && llvm::outs().is_displayed())
    throw UsageError("the result is binary, and is not written to a terminal; redirect it, or give --output a file");
}

llvm::raw_ostream& Output::remarks() const { return is_standard_output() ? llvm::errs() : llvm::outs(); }

}  // namespace upfuse::cli
