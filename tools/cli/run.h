#pragma once

#include "tools/cli/commands.h"
#include "upfuse/pieces.h"

namespace upfuse::cli {

enum class Device { Auto, Cpu, Cuda };

struct RunRequest {
  std::vector<std::string> tensor_files;
  std::string prefix;
  /// For random inputs.
  Dims dims;
  std::optional<Output> output;
  Device device;
  bool verify;
  /// Without them it runs in one piece.
  std::optional<TileOptions> tiles;
};

/// The paths that arguments of --tensors may stand for.
std::vector<std::string> files_named_by(const std::vector<std::string>& tensor_files);

/// False if a result is wrong.
bool run_command(const Spec& spec, const std::optional<Bundle>& bundle, const Options& options,
                 const RunRequest& request);

}  // namespace upfuse::cli
