#pragma once

#include <initializer_list>
#include <span>

#include "upfuse/device.h"
#include "upfuse/program.h"

namespace upfuse {

struct RunOptions {
  Dims dims = {};
  /// Device memory for this run's intermediates. Runs that overlap in time need one each.
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

/// A spec compiled for a GPU. Bind the weights once, then run it as often as you like.
class UPFUSE_API Pipeline {
 public:
  explicit Pipeline(const Spec& spec, const Options& options = {});
  Pipeline(Pipeline&& other) noexcept;
  Pipeline& operator=(Pipeline&& other) noexcept;
  ~Pipeline();

  [[nodiscard]] const Spec& spec() const;
  /// The plan and the sources that it runs.
  [[nodiscard]] Program program() const;
  [[nodiscard]] std::size_t workspace_bytes(const Dims& dims = {}) const;

  /// Folds, packs and uploads the weights; other tensors are ignored. It may be called again between runs, and
  /// waits for the device.
  void bind(const Tensors& weights);

  /// Queues the work on `stream`. The pointers are to device memory, 16-byte aligned, in the order of
  /// spec().inputs() and spec().outputs(). It allocates no device memory and waits for nothing.
  void run(std::span<const void* const> inputs, std::span<void* const> outputs, Stream stream = nullptr,
           const RunOptions& options = {}) const;
  void run(std::initializer_list<const void*> inputs, std::initializer_list<void*> outputs, Stream stream = nullptr,
           const RunOptions& options = {}) const {
    run(std::span(inputs), std::span(outputs), stream, options);
  }

  /// Uploads the inputs, runs once and downloads the outputs. The dims are taken from the inputs.
  [[nodiscard]] Tensors run(const Tensors& inputs) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace upfuse
