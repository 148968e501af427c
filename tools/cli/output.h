#pragma once

#include <llvm/Support/raw_ostream.h>

#include <string>
#include <vector>

namespace upfuse::cli {

/// Where a command's result goes.
class Output {
 public:
  /// "-" is standard output. Throws a UsageError if `path` is one of the files in `inputs`.
  Output(const std::string& path, std::vector<std::string> inputs);

  [[nodiscard]] const std::string& path() const { return path_; }
  /// A file of this directory, checked against the same inputs.
  [[nodiscard]] Output operator/(const std::string& name) const;

  [[nodiscard]] bool is_standard_output() const;
  /// For a binary result.
  void refuse_terminal() const;
  /// For what the command prints beside its result: standard output, unless the result goes there.
  [[nodiscard]] llvm::raw_ostream& remarks() const;

 private:
  std::string path_;
  std::vector<std::string> inputs_;
};

}  // namespace upfuse::cli
