#pragma once

#include <set>

#include "runtime/files/safetensors_header.h"
#include "upfuse/spec.h"

namespace upfuse {

/// Reads a spec's weights from the files of a checkpoint, and remembers what else they hold to explain a missing one.
class CheckpointReader {
 public:
  CheckpointReader(const Spec& spec, std::string prefix) : weights_(spec.weights()), prefix_(std::move(prefix)) {}

  /// As load_weights.
  Tensors read(const std::string& path, const std::set<std::string>& also = {});

  /// Throws an Error that starts with `complaint` unless `found` has every weight. The user knows the prefix as
  /// `option`.
  void require_weights(const Tensors& found, const std::string& complaint, const std::string& option) const;

 private:
  /// Those under which the files hold all of `weights`, in the right shapes.
  [[nodiscard]] std::vector<std::string> prefixes_of(const std::vector<TensorInfo>& weights) const;
  [[nodiscard]] std::string advice_on(const std::vector<TensorInfo>& missing, const std::string& option) const;

  std::vector<TensorInfo> weights_;
  std::string prefix_;
  std::set<std::string> paths_;
  TensorRecords records_;
};

}  // namespace upfuse
