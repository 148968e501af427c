#pragma once

#include "runtime/execute/executable.h"
#include "runtime/gpu/stopwatch.h"

namespace upfuse::runtime {

/// Device memory for a spec's inputs and outputs, to run and time executables in.
class Testbed {
 public:
  /// Uploads the inputs in `tensors`, which also give the dims.
  Testbed(const Context& context, const ir::Spec& spec, const Tensors& tensors);

  /// Fills the outputs and the workspace with NaN first, so that anything left unwritten shows.
  void run(const Executable& executable);
  /// One step, or else the whole plan.
  [[nodiscard]] double median_ms(const Executable& executable, int repeats, std::optional<size_t> step = {});

  [[nodiscard]] Tensors outputs() const;
  [[nodiscard]] Tensors samples_of_outputs(const Ints& samples) const;

  /// Valid until the next call of this, `run` or `median_ms`.
  Arguments arguments_for(const Executable& executable);

 private:
  Context context_;
  Ints dims_;
  std::shared_ptr<const Geometry> geometry_;
  std::vector<TensorInfo> output_infos_;
  std::vector<DeviceMemory> inputs_, outputs_;
  std::vector<const void*> input_addresses_;
  std::vector<void*> output_addresses_;
  DeviceMemory workspace_;
  std::optional<Stopwatch> stopwatch_;
};

/// `tensor` in new device memory, in the type and layout of `info`.
DeviceMemory upload(const Context& context, const TensorInfo& info, const Tensor& tensor);
void upload(const DeviceMemory& memory, const TensorInfo& info, const Tensor& tensor);
Tensor download(const DeviceMemory& memory, const TensorInfo& info, size_t offset = 0);

}  // namespace upfuse::runtime
