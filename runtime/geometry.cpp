#include "runtime/geometry.h"

#include <algorithm>
#include <limits>

#include "ir/spec/limits.h"
#include "ir/text.h"

namespace upfuse::runtime {

namespace {

[[noreturn]] void refuse_dims(const ir::Spec& spec, const Ints& dims, const std::string& cause) {
  std::vector<std::string> given;
  for (size_t i = 0; i < dims.size(); ++i) given.push_back(str(spec.dim_names[i], " = ", dims[i]));
  fail(given.empty() ? "" : str("with ", join(given), ": "), cause);
}

/// In floating point, where the product of several long axes cannot wrap.
double elements_at(const Shape& shape, const Ints& dims) {
  double total = 1;
  for (const Size& size : shape) total *= static_cast<double>(size.at(dims));
  return total;
}

}  // namespace

void check_sizes(const ir::Spec& spec, const Ints& dims) {
  spec.check_dims(dims);
  for (const ir::Value& value : spec.values) {
    if (elements_at(value.shape, dims) > ir::kMaxElements)
      refuse_dims(spec, dims, str(quote(value.name), " has more than ", ir::kMaxElements, " elements"));
  }
}

Geometry geometry_of(const ir::Spec& spec, const compiler::Plan& plan, const Ints& dims) {
  const auto refuse = [&](const auto&... cause) { refuse_dims(spec, dims, str(cause...)); };
  const auto count = [&](const Shape& shape) { return elements_at(shape, dims); };
  check_sizes(spec, dims);
  Geometry geometry{dims};
  for (const TensorInfo& info : spec.infos(ir::Value::Input, dims)) geometry.input_bytes.push_back(info.bytes());
  for (const TensorInfo& info : spec.output_infos(dims)) geometry.output_bytes.push_back(info.bytes());
  geometry.blocks.resize(plan.steps.size());
  if (std::all_of(geometry.output_bytes.begin(), geometry.output_bytes.end(), std::logical_not<>())) return geometry;

  for (const ir::Op& op : spec.ops) {
    const ir::Value& input = spec.values[op.input];
    if (count(input.shape) == 0 && count(spec.values[op.result].shape) > 0 &&
        !std::holds_alternative<ir::CatOp>(op.detail))
      refuse(op.kind, " cannot make a result from ", quote(input.name), ", which is empty");
  }
  for (const Constraint& constraint : plan.constraints) {
    if (constraint.slack.at(dims) < 0) refuse(constraint.complaint);
  }
  for (const compiler::Buffer& buffer : plan.buffers) geometry.offsets.push_back(buffer.offset.at(dims));
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const compiler::Step& step = plan.steps[i];
    const auto is_empty = [&](compiler::BufferId id) { return count(plan.buffers[id].shape) == 0; };
    if (std::all_of(step.writes.begin(), step.writes.end(), is_empty)) continue;
    const auto* kernel = std::get_if<compiler::Kernel>(&step.work);
    geometry.blocks[i] = kernel != nullptr ? kernel->blocks.at(dims) : 1;
    if (geometry.blocks[i] > std::numeric_limits<int32_t>::max())
      refuse("a kernel would need ", geometry.blocks[i], " blocks, more than CUDA can launch");
  }
  geometry.workspace_bytes = geometry.temporary_bytes = plan.workspace_bytes.at(dims);
  return geometry;
}

}  // namespace upfuse::runtime
