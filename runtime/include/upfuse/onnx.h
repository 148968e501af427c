#pragma once

#include <optional>

#include "upfuse/spec.h"

namespace upfuse {

struct OnnxOptions {
  /// Tensors of the graph that become inputs. The graph's own inputs are added where they are needed too.
  std::vector<std::string> from = {};
  /// The outputs; by default the graph's.
  std::vector<std::string> to = {};
  /// By default that of the graph's convolutions.
  std::optional<DType> dtype = {};
  /// Sizes to tune for, by the names that the spec's `dims` get.
  Dims dims = {};
};

struct UPFUSE_API Imported {
  Spec spec;
  Tensors weights;
  /// The model, and its files of external data.
  std::vector<std::string> sources = {};

  /// Writes both files or neither, and refuses to replace one of the sources.
  void save(const std::string& spec_path, const std::string& weights_path) const;
};

/// Where a spec cannot say all of it, the Error lists what is in the way, and the largest parts that can be imported.
UPFUSE_API Imported import_onnx(const std::string& path, const OnnxOptions& options = {});

}  // namespace upfuse
