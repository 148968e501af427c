// The fields of a plan that a bundle holds. Bundles outlive versions of upfuse, so a stored name keeps its meaning for
// good, and a new field's default must do what was done without it.

#include "runtime/bundle/stored_plan.h"

#include "runtime/bundle/recipe.h"

namespace upfuse::runtime {

using namespace compiler;
using namespace ir;

void fields(Archive& io, DType& dtype) {
  io.choice(dtype, {{DType::Float32, "float32"}, {DType::Float16, "float16"}, {DType::BFloat16, "bfloat16"}});
}

void fields(Archive& io, Layout& layout) {
  io.choice(layout, {{Layout::Contiguous, "contiguous"}, {Layout::ChannelsLast, "channels_last"}});
}

// The recipe for constants

void fields(Archive& io, Argument& weight) {
  std::string name = io.reads() ? "" : io.spec->values[weight.value].name;
  io("name", name);
  const auto found = llvm::find_if(io.spec->values, [&](const Value& value) { return value.name == name; });
  io.require(found != io.spec->values.end() && found->role == Value::Weight);
  weight = {static_cast<ValueId>(found - io.spec->values.begin()), true};
}

void fields(Archive& io, Constant& constant) { io("value", constant.value); }

void fields(Archive& io, Pointwise& pointwise) {
  std::string name(io.reads() ? "" : pointwise.function->name);
  io("function", name);
  io.require(llvm::any_of(functions(), [&](const Function& function) { return function.name == name; }));
  pointwise.function = &function_named(name);
}

void fields(Archive& io, ConvAxis& axis) {
  io("kernel", axis.kernel);
  io("up", axis.up);
  io("down", axis.down);
  io("dilation", axis.dilation);
  io("shift", axis.shift);
  io("mix", axis.mix);
}

void fields(Archive& io, Convolution& conv) {
  io("axes", conv.axes);
  io("groups", conv.groups);
  io("transposed", conv.transposed);
}

void fields(Archive& io, Reindex::Axis& axis) {
  io("from", axis.from);
  io("offset", axis.offset);
  io("divisor", axis.divisor);
  io("may_leave", axis.may_leave);
  io("leaves_gaps", axis.leaves_gaps);
}

void fields(Archive& io, Boundary& boundary) {
  io.choice(boundary,
            {{Boundary::Constant, "constant"}, {Boundary::Reflect, "reflect"}, {Boundary::Replicate, "replicate"}});
}

void fields(Archive& io, Reindex& reindex) {
  io("axes", reindex.axes);
  io("boundary", reindex.boundary);
  io("fill", reindex.fill);
}

void fields(Archive& io, Node& node) {
  Node::Detail& detail = node.detail;
  io.require(io.alternative<Argument>("weight", detail) || io.alternative<Constant>("constant", detail) ||
             io.alternative<Pointwise>("pointwise", detail) || io.alternative<Convolution>("convolution", detail) ||
             io.alternative<Reindex>("reindex", detail));
  io("operands", node.operands);
  io("shape", node.shape);
}

// Buffers

void fields(Archive& io, Packing::Kind& kind) {
  io.choice(kind, {{Packing::Cudnn, "cudnn"}, {Packing::Fma, "fma"}, {Packing::TensorCore, "tensor_core"}});
}

void fields(Archive& io, Packing& packing) {
  io("kind", packing.kind);
  io("channel_tiles", packing.channel_tiles);
  io("tile_channels", packing.tile_channels);
  io("lanes", packing.lanes);
  io("channel_run", packing.channel_run);
  io("mixes_groups", packing.mixes_groups);
  io("chunks", packing.chunks);
  io("chunk_units", packing.chunk_units);
  io("taps", packing.taps);
}

void fields(Archive& io, Buffer& buffer) {
  io.choice(buffer.role, {{Buffer::Input, "input"},
                          {Buffer::Output, "output"},
                          {Buffer::Constant, "constant"},
                          {Buffer::Temporary, "temporary"}});
  io("index", buffer.index);
  io("node", buffer.node);
  io("shape", buffer.shape);
  io("dtype", buffer.dtype);
  io("layout", buffer.layout);
  io("packing", buffer.packing);
  io("floats_per_element", buffer.floats_per_element);
  io("offset", buffer.offset);
  io("borrowed_output", buffer.borrowed_output);
}

// Steps

void fields(Archive& io, Kernel& kernel) {
  io("entry", kernel.entry);
  io("blocks", kernel.blocks);
  io("threads", kernel.threads);
  io("shared_bytes", kernel.shared_bytes);
  io("required_registers", kernel.required_registers);
}

void fields(Archive& io, CudnnCall& call) {
  io("transposed", call.transposed);
  io("stride", call.stride);
  io("padding", call.padding);
  io("dilation", call.dilation);
  io("allows_tensor_cores", call.allows_tensor_cores);
}

void fields(Archive& io, Step& step) {
  io.require(io.alternative<Kernel>("kernel", step.work) || io.alternative<CudnnCall>("cudnn", step.work));
  io("buffers", step.buffers);
  io("writes", step.writes);
  io("ops", step.ops);
  io("notes", step.notes);
  io("multiplies", step.multiplies);
}

// The plan

void fields(Archive& io, Target& target) {
  io("architecture", target.architecture);
  if (io.reads()) target = Target::typical(target.architecture);
  io("multiprocessors", target.multiprocessors);
  io("shared_bytes", target.shared_bytes);
  io("memory_bytes_per_second", target.memory_bytes_per_second);
}

void fields(Archive& io, Constraint& constraint) {
  io("slack", constraint.slack);
  io("complaint", constraint.complaint);
}

void fields(Archive& io, Choice& choice) {
  io("key", choice.key);
  io("taken", choice.taken);
}

void fields(Archive& io, Cubin& cubin) {
  std::string bytes = cubin ? *cubin : "";
  io.text(bytes);
  if (!bytes.empty()) cubin = std::make_shared<const std::string>(std::move(bytes));
}

void fields(Archive& io, Plan& plan) {
  io("target", plan.target);
  io("buffers", plan.buffers);
  io("steps", plan.steps);
  io("workspace_bytes", plan.workspace_bytes);
  io("constraints", plan.constraints);
  io("rewrites", plan.rewrites);
  io("choices", plan.choices);
}

void fields(Archive& io, StoredPlan& stored) {
  Plan plan = io.reads() ? Plan{} : *stored.plan;
  std::vector<Node> recipe = extract_recipe(plan);
  fields(io, plan);
  io("recipe", recipe);
  io("cubins", stored.cubins);
  io("tuned_on", stored.tuned_on);
  io("description", stored.description);
  if (!io.reads()) return;
  adopt_recipe(plan, std::move(recipe));
  check_fits(*io.spec, plan, stored.cubins);
  stored.plan = std::make_shared<const Plan>(std::move(plan));
}

}  // namespace upfuse::runtime
