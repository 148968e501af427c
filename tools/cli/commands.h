#pragma once

#include <llvm/Support/raw_ostream.h>

#include <optional>

#include "upfuse/bundle.h"
#include "upfuse/program.h"

namespace upfuse::cli {

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Messages go to standard error.
inline void note(const std::string& message) { llvm::errs() << "upfuse: " << message << "\n"; }

/// An error in a spec starts with its place already, where editors look for it.
inline void report(const Error& error) {
  const llvm::StringRef text = error.what();
  llvm::errs() << (text.split('\n').first.contains(": error: ") ? "" : "upfuse: error: ") << text << "\n";
}

enum class Stage { Ir, Plan, Dot, Cuda, Ptx, Cubin };

/// To standard output if `path` is empty.
void write_text(const std::string& text, const std::string& path);
void emit_command(const Program& program, Stage stage, const std::string& path);
void doctor_command();
void cache_command(const std::string& action);

enum class Device { Auto, Cpu, Cuda };

struct RunRequest {
  std::vector<std::string> tensor_files;
  std::string prefix;
  /// For random inputs.
  Dims dims;
  std::string output_file;
  Device device;
  bool verify;
};

/// These two return false if a result is wrong or a spec could not be timed.
bool run_command(const Spec& spec, const std::optional<Bundle>& bundle, const Options& options,
                 const RunRequest& request);
bool bench_command(const std::vector<std::string>& paths, const Options& options, const std::vector<Dims>& sizes,
                   bool json);

}  // namespace upfuse::cli
