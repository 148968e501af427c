#include "runtime/bundle/format1/reader.h"

#include "runtime/bundle/format1/recipe.h"

namespace upfuse::runtime {

using compiler::Buffer;
using compiler::BufferId;
using ir::Boundary;
using ir::ConvAxis;
using ir::Convolution;

void fields(Archive& io, ir::Constant& constant) { io("value", constant.value); }

void fields(Archive& io, ir::Pointwise& pointwise) {
  std::string name;
  io("function", name);
  io.require(llvm::any_of(ir::functions(), [&](const ir::Function& function) { return function.name == name; }));
  pointwise.function = &ir::function_named(name);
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

void fields(Archive& io, Boundary& boundary) {
  io.choice(boundary,
            {{Boundary::Constant, "constant"}, {Boundary::Reflect, "reflect"}, {Boundary::Replicate, "replicate"}});
}

namespace format1 {

void fields(Archive& io, Weight& weight) { io("name", weight.name); }

void fields(Archive& io, Reindex::Axis& axis) {
  io("from", axis.from);
  io("offset", axis.offset);
  io("divisor", axis.divisor);
  io("may_leave", axis.may_leave);
  io("leaves_gaps", axis.leaves_gaps);
}

void fields(Archive& io, Reindex& reindex) {
  io("axes", reindex.axes);
  io("boundary", reindex.boundary);
  io("fill", reindex.fill);
}

void fields(Archive& io, Node& node) {
  auto& detail = node.detail;
  io.require(io.alternative<Weight>("weight", detail) || io.alternative<ir::Constant>("constant", detail) ||
             io.alternative<ir::Pointwise>("pointwise", detail) || io.alternative<Convolution>("convolution", detail) ||
             io.alternative<Reindex>("reindex", detail));
  io("operands", node.operands);
  io("shape", node.shape);
}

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

struct StoredBuffer : Buffer {
  int node = 0;
  std::optional<Packing> packing;
};

void fields(Archive& io, StoredBuffer& buffer) {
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
  io("floats_per_element", buffer.state_floats);
  io("offset", buffer.offset);
  io("borrowed_output", buffer.borrowed_output);
}

/// It takes the step's buffers, then all dims.
struct StoredKernel : compiler::Launch {
  std::string entry;
};

void fields(Archive& io, StoredKernel& kernel) {
  io("entry", kernel.entry);
  io("blocks", kernel.blocks);
  io("threads", kernel.threads);
  io("shared_bytes", kernel.shared_bytes);
  io("required_registers", kernel.required_registers);
}

struct StoredStep : compiler::Step {
  std::variant<StoredKernel, compiler::CudnnCall> stored_work;
};

void fields(Archive& io, StoredStep& step) {
  io.require(io.alternative<StoredKernel>("kernel", step.stored_work) ||
             io.alternative<compiler::CudnnCall>("cudnn", step.stored_work));
  io("buffers", step.buffers);
  io("writes", step.writes);
  io("ops", step.ops);
  io("notes", step.notes);
  io("multiplies", step.multiplies);
}

struct Choice {
  std::string key, taken;
};

void fields(Archive& io, Choice& choice) {
  io("key", choice.key);
  io("taken", choice.taken);
}

struct Contents {
  compiler::Plan plan;
  std::vector<StoredBuffer> buffers;
  std::vector<StoredStep> steps;
  /// For each step.
  std::vector<Cubin> cubins;
  Recipe recipe;
  StoredPlan stored;
};

void fields(Archive& io, Contents& contents) {
  std::vector<Choice> choices;
  io("target", contents.plan.target);
  io("buffers", contents.buffers);
  io("steps", contents.steps);
  io("workspace_bytes", contents.plan.workspace_bytes);
  io("constraints", contents.plan.constraints);
  io("rewrites", contents.plan.rewrites);
  io("choices", choices);
  io("recipe", contents.recipe.nodes);
  io("cubins", contents.cubins);
  io("tuned_on", contents.stored.tuned_on);
  io("description", contents.stored.description);
}

namespace {

void check_nodes(const ir::Spec& spec, const std::vector<Node>& nodes) {
  for (size_t i = 0; i < nodes.size(); ++i) {
    const auto* weight = std::get_if<Weight>(&nodes[i].detail);
    const auto is_it = [&](const ir::Value& value) {
      return value.role == ir::Value::Weight && value.name == weight->name;
    };
    require_fit((weight == nullptr || llvm::any_of(spec.values, is_it)) &&
                    llvm::all_of(nodes[i].operands, [&](int operand) { return is_index(operand, i); }),
                "node", i);
  }
}

void adopt_buffers(Contents& contents) {
  compiler::Plan& plan = contents.plan;
  Recipe& recipe = contents.recipe;
  plan.buffers.assign(contents.buffers.begin(), contents.buffers.end());
  place_constants(plan);
  recipe.bytes = plan.constant_bytes;
  for (size_t i = 0; i < plan.buffers.size(); ++i) {
    const StoredBuffer& buffer = contents.buffers[i];
    if (buffer.role != Buffer::Constant) continue;
    require_fit(is_index(buffer.node, recipe.nodes.size()) &&
                    buffer.packing.has_value() == std::holds_alternative<Convolution>(recipe.nodes[buffer.node].detail),
                "buffer", i);
    recipe.constants.push_back({buffer.node,
                                buffer.packing,
                                {"", hints(buffer.shape), buffer.dtype, buffer.layout},
                                plan.buffers[i].offset.hint()});
  }
}

void adopt_step(Contents& contents, size_t index) {
  compiler::Plan& plan = contents.plan;
  StoredStep& step = contents.steps[index];
  require_fit(index < contents.cubins.size() &&
                  llvm::all_of(step.buffers, [&](BufferId id) { return is_index(id, plan.buffers.size()); }),
              "step", index);
  if (auto* kernel = std::get_if<StoredKernel>(&step.stored_work)) {
    kernel->kernel = static_cast<int>(plan.kernels.size());
    plan.kernels.push_back({kernel->entry, ""});
    contents.stored.cubins.push_back(contents.cubins[index]);
    for (int slot = 0; slot < std::ssize(step.buffers); ++slot)
      kernel->arguments.emplace_back(compiler::argument::Pointer{slot});
    for (int dim = 0; dim < std::ssize(plan.dim_hints); ++dim)
      kernel->arguments.emplace_back(compiler::argument::Number{Size::dim(dim, plan.dim_hints[dim])});
    step.work = compiler::Launch(*kernel);
  } else {
    auto& call = std::get<compiler::CudnnCall>(step.stored_work);
    require_fit(step.buffers.size() == 3, "step", index);
    for (const BufferId id : step.buffers) call.shapes.push_back(plan.buffers[id].shape);
    // A tensor that is the same in both layouts may be marked with the other one, but not the weights.
    call.dtype = plan.buffers[step.buffers[1]].dtype;
    call.layout = plan.buffers[step.buffers[1]].layout;
    step.work = call;
  }
  plan.steps.push_back(step);
}

}  // namespace

std::vector<StoredPlan> read_plans(Archive& archive, const ir::Spec& spec) {
  std::vector<Contents> all;
  archive("plans", all);
  std::vector<StoredPlan> plans;
  for (Contents& contents : all) {
    contents.plan.dim_hints = spec.dim_hints;
    check_nodes(spec, contents.recipe.nodes);
    adopt_buffers(contents);
    for (size_t i = 0; i < contents.steps.size(); ++i) adopt_step(contents, i);
    contents.stored.plan = std::make_shared<const compiler::Plan>(std::move(contents.plan));
    contents.stored.pack_on_host = std::move(contents.recipe);
    plans.push_back(std::move(contents.stored));
  }
  return plans;
}

}  // namespace format1
}  // namespace upfuse::runtime
