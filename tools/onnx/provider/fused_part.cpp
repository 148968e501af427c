#include "tools/onnx/provider/fused_part.h"

#include <llvm/ADT/STLExtras.h>

#include "ir/storage.h"
#include "ir/text.h"

namespace upfuse::onnx {
namespace {

/// A tensor of the session's, and a copy in the spec's dtype where that differs.
class HostTensor {
 public:
  HostTensor(const TensorInfo& info, Type type, void* data)
      : info_(info), dtype_(dtype_of(type)), data_(data), copy_(dtype_ == info.dtype ? 0 : info.bytes()) {}

  [[nodiscard]] void* for_the_spec() { return copy_.empty() ? data_ : copy_.data(); }

  void load() {
    for (int64_t i = 0, count = copy_.empty() ? 0 : info_.elements(); i < count; ++i) {
      const float value = dtype_ ? load_element(data_, i, *dtype_) : static_cast<float>(static_cast<bool*>(data_)[i]);
      store_element(copy_.data(), i, info_.dtype, value);
    }
  }

  void store() {
    for (int64_t i = 0, count = copy_.empty() ? 0 : info_.elements(); i < count; ++i) {
      const float value = load_element(copy_.data(), i, info_.dtype);
      dtype_ ? store_element(data_, i, *dtype_, value) : void(static_cast<bool*>(data_)[i] = value != 0);
    }
  }

 private:
  TensorInfo info_;
  /// None for truth values.
  std::optional<DType> dtype_;
  void* data_;
  std::vector<char> copy_;
};

void run_reference(const Spec& spec, Tensors tensors, const Dims& dims, std::span<void* const> inputs,
                   std::span<void* const> outputs) {
  for (const auto& [info, data] : llvm::zip(spec.inputs(dims), inputs)) tensors[info.name] = decode(data, info);
  const Tensors results = spec.run_on_cpu(tensors);
  for (const auto& [info, data] : llvm::zip(spec.outputs(dims), outputs)) encode(results.at(info.name), info, data);
}

}  // namespace

const FusedPart::Build* FusedPart::find_build(const std::vector<Ints>& shapes) {
  const std::shared_lock lock(builds_mutex_);
  for (const Build& build : builds_) {
    try {
      static_cast<void>(build.spec.dims_of(shapes));
      return &build;
    } catch (const Error&) {
      continue;
    }
  }
  return nullptr;
}

const FusedPart::Build& FusedPart::build_for(const std::vector<Ints>& shapes) {
  if (const Build* known = find_build(shapes)) return *known;
  const std::lock_guard one_at_a_time(compiling_);
  if (const Build* known = find_build(shapes)) return *known;
  log(logger_, str("upfuse compiles the part up to ", quote(request_.to.back())));
  Request request = request_;
  request.shapes = shapes;
  Translation translation = translate(model_, request);
  if (!translation.obstacles.empty()) {
    const auto& [index, cause] = *translation.obstacles.begin();
    fail("upfuse cannot run ", printable(model_.nodes[index].kind), " ", quote(model_.nodes[index].title()),
         " on inputs of these shapes: ", cause);
  }
  Build build{Spec::from_string(translation.yaml, request.name)};
  static_cast<void>(build.spec.dims_of(shapes));
  if (lanes_ != nullptr) build.pipeline.emplace(build.spec, options_).bind(translation.weights);
  if (lanes_ == nullptr) build.weights = std::move(translation.weights);
  const std::lock_guard lock(builds_mutex_);
  return builds_.emplace_back(std::move(build));
}

void FusedPart::run(const Ort::KernelContext& context) {
  std::vector<Ints> shapes(request_.from.size());
  for (size_t i = 0; i < shapes.size(); ++i) shapes[i] = context.GetInput(i).GetTensorTypeAndShapeInfo().GetShape();
  const Build& build = build_for(shapes);
  const Dims dims = build.spec.dims_of(shapes);

  std::list<HostTensor> given, results;
  std::vector<void*> inputs, outputs;
  for (const TensorInfo& info : build.spec.inputs(dims)) {
    void* data = const_cast<void*>(context.GetInput(inputs.size()).GetTensorRawData());
    given.emplace_back(info, model_.type_of(info.name), data).load();
    inputs.push_back(given.back().for_the_spec());
  }
  for (const TensorInfo& info : build.spec.outputs(dims)) {
    void* data = context.GetOutput(outputs.size(), info.shape).GetTensorMutableRawData();
    outputs.push_back(results.emplace_back(info, model_.type_of(info.name), data).for_the_spec());
  }
  build.pipeline ? lanes_->run(*build.pipeline, dims, inputs, outputs)
                 : run_reference(build.spec, build.weights, dims, inputs, outputs);
  for (HostTensor& result : results) result.store();
}

}  // namespace upfuse::onnx
