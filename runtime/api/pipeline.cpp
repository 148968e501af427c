#include "upfuse/pipeline.h"

#include <llvm/ADT/SmallVector.h>

#include <bit>

#include "ir/text.h"
#include "runtime/api/internals.h"
#include "runtime/testbed.h"
#include "runtime/tuner.h"

namespace upfuse {
namespace {

/// Device memory that a run is given.
struct Region {
  const char* role;
  std::string_view name;
  uintptr_t begin, bytes;
  bool is_written;

  [[nodiscard]] std::string title() const { return name.empty() ? role : str(role, " ", quote(name)); }
};

void check_regions(std::span<const Region> regions) {
  for (const Region& region : regions) {
    if (region.bytes == 0) continue;
    if (region.begin == 0) fail(region.title(), " is a null pointer");
    if (region.begin % 16 != 0) fail(region.title(), " is not aligned to 16 bytes");
    for (const Region* other = regions.data(); other != &region; ++other) {
      const bool overlap =
          other->bytes > 0 && region.begin < other->begin + other->bytes && other->begin < region.begin + region.bytes;
      if (overlap && (region.is_written || other->is_written)) fail(region.title(), " overlaps ", other->title());
    }
  }
}

}  // namespace

struct Pipeline::State {
  Spec spec;
  runtime::Context context;
  std::unique_ptr<runtime::Executable> executable;
  runtime::DeviceMemory workspace;
  bool bound;

  void check_ready(const Ints& dims) const {
    if (!bound) fail("the weights must be bound before a run");
    for (const Constraint& constraint : executable->plan()->constraints) {
      if (constraint.slack.at(dims) < 0) fail(constraint.complaint);
    }
  }
};

Pipeline::Pipeline(const Spec& spec, const Options& options) {
  const runtime::Context context(options.device);
  std::unique_ptr<runtime::Executable> executable = compile(context, internals(spec), options);
  runtime::DeviceMemory workspace(context,
                                  options.owns_workspace ? executable->workspace_bytes(internals(spec).dim_hints) : 0);
  state_ = std::make_unique<State>(State{spec, context, std::move(executable), std::move(workspace), false});
  if (spec.weights().empty()) bind({});
}

Pipeline::Pipeline(Pipeline&& other) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&& other) noexcept = default;
Pipeline::~Pipeline() = default;

const Spec& Pipeline::spec() const { return state_->spec; }
Program Pipeline::program() const { return Program(state_->executable->plan()); }

size_t Pipeline::workspace_bytes(const Dims& dims) const {
  return state_->executable->workspace_bytes(ordered_dims(internals(spec()), dims));
}

void Pipeline::bind(const Tensors& weights) {
  state_->executable->bind(weights);
  state_->bound = true;
}

void Pipeline::run(std::span<const void* const> inputs, std::span<void* const> outputs, Stream stream,
                   const RunOptions& options) const {
  const ir::Spec& spec = internals(state_->spec);
  const Ints dims = ordered_dims(spec, options.dims);
  state_->check_ready(dims);
  const size_t input_count = spec.with_role(ir::Value::Input).size();
  if (inputs.size() != input_count || outputs.size() != spec.outputs.size()) {
    fail("the pipeline has ", input_count, " inputs and ", spec.outputs.size(), " outputs, but was given ",
         inputs.size(), " and ", outputs.size());
  }
  const auto bytes_of = [&](ir::ValueId id) {
    return product(evaluate(spec.values[id].shape, dims)) * size_of(spec.dtype);
  };
  llvm::SmallVector<Region, 8> regions;
  for (ir::ValueId id = 0; id < std::ssize(inputs); ++id) {
    regions.push_back({"input", spec.values[id].name, std::bit_cast<uintptr_t>(inputs[id]), bytes_of(id), false});
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    regions.push_back(
        {"output", spec.outputs[i].name, std::bit_cast<uintptr_t>(outputs[i]), bytes_of(spec.outputs[i].value), true});
  }

  const bool given = options.workspace != nullptr;
  char* const workspace = given ? static_cast<char*>(options.workspace) : state_->workspace.data();
  const size_t available = given ? options.workspace_bytes : state_->workspace.size();
  const size_t needed = state_->executable->workspace_bytes(dims);
  if (available < needed) {
    fail("this run needs a workspace of ", needed, " bytes, but ", given ? "was given " : "the pipeline's own has ",
         available, "; see workspace_bytes() and RunOptions");
  }
  regions.push_back({"the workspace", "", std::bit_cast<uintptr_t>(workspace), needed, true});
  check_regions(regions);
  state_->executable->launch({inputs, outputs, dims, workspace}, stream);
}

Tensors Pipeline::run(const Tensors& inputs) const {
  const ir::Spec& spec = internals(state_->spec);
  state_->check_ready(spec.dims_of(inputs));
  runtime::Testbed testbed(state_->context, spec, inputs);
  testbed.run(*state_->executable);
  return testbed.outputs();
}

}  // namespace upfuse
