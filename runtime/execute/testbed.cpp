#include "runtime/execute/testbed.h"

#include "ir/storage.h"

namespace upfuse::runtime {
namespace {

constexpr unsigned char kNanByte = 0xff;

bool needs_no_conversion(const TensorInfo& info) {
  return info.dtype == DType::Float32 && info.layout == Layout::Contiguous;
}

}  // namespace

DeviceMemory upload(const Context& context, const TensorInfo& info, const Tensor& tensor) {
  DeviceMemory memory(context, info.bytes());
  upload(memory, info, tensor);
  return memory;
}

void upload(const DeviceMemory& memory, const TensorInfo& info, const Tensor& tensor) {
  std::vector<char> image(needs_no_conversion(info) ? 0 : info.bytes());
  if (!image.empty()) encode(tensor, info, image.data());
  memory.upload(image.empty() ? static_cast<const void*>(tensor.values.data()) : image.data(), 0, info.bytes());
}

Tensor download(const DeviceMemory& memory, const TensorInfo& info, size_t offset) {
  if (needs_no_conversion(info)) {
    Tensor tensor{info.shape, std::vector<float>(info.elements())};
    memory.download(tensor.values.data(), offset, info.bytes());
    return tensor;
  }
  std::vector<char> image(info.bytes());
  memory.download(image.data(), offset, image.size());
  return decode(image.data(), info);
}

Testbed::Testbed(const Context& context, const ir::Spec& spec, const Tensors& tensors)
    : context_(context), dims_(spec.dims_of(tensors)), output_infos_(spec.output_infos(dims_)), workspace_(context, 0) {
  for (const TensorInfo& info : spec.infos(ir::Value::Input, dims_)) {
    input_addresses_.push_back(inputs_.emplace_back(upload(context, info, ir::require_tensor(tensors, info))).data());
  }
  for (const TensorInfo& info : output_infos_)
    output_addresses_.push_back(outputs_.emplace_back(context, info.bytes()).data());
}

Arguments Testbed::arguments_for(const Executable& executable) {
  geometry_ = executable.geometry(dims_);
  const size_t bytes = geometry_->workspace_bytes;
  if (bytes > workspace_.size()) {
    workspace_ = DeviceMemory(context_, 0);
    workspace_ = DeviceMemory(context_, bytes);
  }
  return {input_addresses_, output_addresses_, *geometry_, workspace_.data()};
}

void Testbed::run(const Executable& executable) {
  const Arguments arguments = arguments_for(executable);
  for (const DeviceMemory& output : outputs_) output.fill(kNanByte, nullptr);
  workspace_.fill(kNanByte, nullptr);
  executable.launch(arguments, nullptr);
}

double Testbed::median_ms(const Executable& executable, int repeats, std::optional<size_t> step) {
  if (!stopwatch_) stopwatch_.emplace(context_);
  const Arguments arguments = arguments_for(executable);
  return stopwatch_->median_ms(
      [&](CUstream stream) {
        step ? executable.launch_step(*step, arguments, stream) : executable.launch(arguments, stream);
      },
      repeats);
}

Tensors Testbed::outputs() const {
  Tensors tensors;
  for (size_t i = 0; i < outputs_.size(); ++i) tensors[output_infos_[i].name] = download(outputs_[i], output_infos_[i]);
  return tensors;
}

Tensors Testbed::samples_of_outputs(const Ints& samples) const {
  Tensors tensors;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    TensorInfo one = output_infos_[i];
    one.shape[0] = 1;
    Tensor& tensor = tensors[one.name] = {one.shape, {}, one.dtype};
    tensor.shape[0] = std::ssize(samples);
    for (const int64_t sample : samples) {
      const std::vector<float> values = download(outputs_[i], one, sample * one.bytes()).values;
      tensor.values.insert(tensor.values.end(), values.begin(), values.end());
    }
  }
  return tensors;
}

}  // namespace upfuse::runtime
