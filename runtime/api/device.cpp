#include "upfuse/device.h"

#include "ir/text.h"
#include "runtime/execute/testbed.h"

namespace upfuse {

std::optional<std::string> why_no_gpu() {
  try {
    static_cast<void>(runtime::Context(-1).target());
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

struct DeviceTensor::State {
  TensorInfo info;
  runtime::DeviceMemory memory;
};

DeviceTensor::DeviceTensor(TensorInfo info, int device) {
  runtime::DeviceMemory memory(runtime::Context(device), info.bytes());
  state_ = std::make_unique<State>(State{std::move(info), std::move(memory)});
}

DeviceTensor::DeviceTensor(TensorInfo info, const Tensor& contents, int device) {
  ir::require_shape(contents, info);
  runtime::DeviceMemory memory = upload(runtime::Context(device), info, contents);
  state_ = std::make_unique<State>(State{std::move(info), std::move(memory)});
}

DeviceTensor::DeviceTensor(DeviceTensor&& other) noexcept = default;
DeviceTensor& DeviceTensor::operator=(DeviceTensor&& other) noexcept = default;
DeviceTensor::~DeviceTensor() = default;

const TensorInfo& DeviceTensor::info() const { return state_->info; }
void* DeviceTensor::data() const { return state_->memory.data(); }
Tensor DeviceTensor::download() const { return runtime::download(state_->memory, state_->info); }

}  // namespace upfuse
