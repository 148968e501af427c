#include "runtime/geometry.h"

#include <algorithm>
#include <limits>

#include "ir/text.h"

namespace upfuse::runtime {

Geometry geometry_of(const ir::Spec& spec, const compiler::Plan& plan, const Ints& dims) {
  const auto refuse = [&](const auto&... cause) {
    std::vector<std::string> given;
    for (size_t i = 0; i < dims.size(); ++i) given.push_back(str(printable(spec.dim_names[i]), " = ", dims[i]));
    fail(given.empty() ? "" : str("with ", join(given), ": "), cause...);
  };
  const auto is_empty = [&](const Shape& shape) {
    return std::any_of(shape.begin(), shape.end(), [&](const Size& size) { return size.at(dims) == 0; });
  };
  spec.check_dims(dims);
  Geometry geometry{dims};
  for (const TensorInfo& info : spec.infos(ir::Value::Input, dims)) geometry.input_bytes.push_back(info.bytes());
  for (const TensorInfo& info : spec.output_infos(dims)) geometry.output_bytes.push_back(info.bytes());
  geometry.blocks.resize(plan.steps.size());
  if (std::all_of(geometry.output_bytes.begin(), geometry.output_bytes.end(), std::logical_not<>())) return geometry;

  for (const ir::Op& op : spec.ops) {
    const ir::Value& input = spec.values[op.input];
    if (is_empty(input.shape) && !is_empty(spec.values[op.result].shape) &&
        !std::holds_alternative<ir::CatOp>(op.detail))
      refuse(op.kind, " cannot make a result from ", quote(input.name), ", which is empty");
  }
  for (const Constraint& constraint : plan.constraints) {
    if (constraint.slack.at(dims) < 0) refuse(constraint.complaint);
  }
  for (const compiler::Buffer& buffer : plan.buffers) geometry.offsets.push_back(buffer.offset.at(dims));
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const compiler::Step& step = plan.steps[i];
    const auto holds_nothing = [&](compiler::BufferId id) { return is_empty(plan.buffers[id].shape); };
    if (std::all_of(step.writes.begin(), step.writes.end(), holds_nothing)) continue;
    const auto* kernel = std::get_if<compiler::Kernel>(&step.work);
    geometry.blocks[i] = kernel != nullptr ? kernel->blocks.at(dims) : 1;
    if (geometry.blocks[i] > std::numeric_limits<int32_t>::max())
      refuse("a kernel would need ", geometry.blocks[i], " blocks, more than CUDA can launch");
  }
  geometry.workspace_bytes = geometry.temporary_bytes = plan.workspace_bytes.at(dims);
  return geometry;
}

}  // namespace upfuse::runtime
