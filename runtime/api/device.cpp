#include "upfuse/device.h"

#include "ir/spec/limits.h"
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

void wait_for_device(int device) { runtime::Context(device).synchronize(); }

struct DeviceTensor::State {
  TensorInfo info;
  runtime::Context context;
  runtime::DeviceMemory memory{context, info.bytes()};
};

DeviceTensor::DeviceTensor(TensorInfo info, int device)
    : state_(std::make_unique<State>(State{std::move(info), runtime::Context(device)})) {}

DeviceTensor::DeviceTensor(TensorInfo info, const Tensor& contents, int device) {
  ir::require_shape(contents, info);
  *this = DeviceTensor(std::move(info), device);
  upload(contents);
}

DeviceTensor::DeviceTensor(DeviceTensor&& other) noexcept = default;
DeviceTensor& DeviceTensor::operator=(DeviceTensor&& other) noexcept = default;
DeviceTensor::~DeviceTensor() = default;

const TensorInfo& DeviceTensor::info() const { return state_->info; }
void* DeviceTensor::data() const { return state_->memory.data(); }

void DeviceTensor::resize(const Ints& shape) {
  TensorInfo info = state_->info;
  info.shape = shape;
  if (shape.size() != state_->info.shape.size() || !ir::is_within_limits(shape))
    fail("tensor ", quote(info.name), " has shape ", bracketed(state_->info.shape), ", and cannot take ",
         bracketed(shape));
  if (info.bytes() > state_->memory.size()) state_->memory = runtime::DeviceMemory(state_->context, info.bytes());
  state_->info = std::move(info);
}

void DeviceTensor::upload(const Tensor& contents) {
  ir::require_shape(contents, {state_->info.name, contents.shape});
  resize(contents.shape);
  runtime::upload(state_->memory, state_->info, contents);
}

Tensor DeviceTensor::download() const { return runtime::download(state_->memory, state_->info); }

}  // namespace upfuse
