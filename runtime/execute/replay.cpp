#include "runtime/execute/replay.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>

#include <bit>

namespace upfuse::runtime {
namespace {

/// Fewer kernels cost the host no more than a graph whose ends must be changed.
constexpr size_t kShortestStretch = 8;

llvm::SmallVector<int64_t, 32> dims_and_pointers(const Arguments& arguments) {
  llvm::SmallVector<int64_t, 32> all(arguments.geometry.dims.begin(), arguments.geometry.dims.end());
  for (const void* input : arguments.inputs) all.push_back(std::bit_cast<int64_t>(input));
  for (void* output : arguments.outputs) all.push_back(std::bit_cast<int64_t>(output));
  all.push_back(std::bit_cast<int64_t>(arguments.workspace));
  return all;
}

}  // namespace

bool Replay::pays(const compiler::Plan& plan) { return !stretches_of(plan).empty() && has_graph_builder(); }

std::vector<Replay::Stretch> Replay::stretches_of(const compiler::Plan& plan) {
  std::vector<Stretch> stretches;
  for (size_t first = 0, end = 0; end <= plan.steps.size(); ++end) {
    const compiler::Launch* launch = end < plan.steps.size() ? plan.steps[end].launch() : nullptr;
    if (launch != nullptr && launch->cluster_blocks == 1) continue;
    if (end - first >= kShortestStretch) stretches.push_back({first, end});
    first = end + 1;
  }
  return stretches;
}

Replay::Replay(const Executable& executable) : executable_(executable), stretches_(stretches_of(*executable.plan())) {}

Replay::~Replay() {
  const Context::Aside aside(executable_.context());
  stretches_.clear();
}

void Replay::launch(const Arguments& arguments, CUstream stream) {
  const std::span<const Geometry::Step> steps = arguments.geometry.steps;
  const auto is_usual = [](const Geometry::Step& step) { return step.blocks > 0 && !step.is_wide; };
  const std::lock_guard lock(mutex_);
  size_t next = 0;
  for (Stretch& stretch : stretches_) {
    // A graph is dear to build, so the first run does without.
    if (!has_run_ || !llvm::all_of(steps.subspan(stretch.first, stretch.end - stretch.first), is_usual)) continue;
    for (; next < stretch.first; ++next) executable_.launch_step(next, arguments, stream);
    replay(stretch, arguments, stream);
    next = stretch.end;
  }
  for (; next < steps.size(); ++next) executable_.launch_step(next, arguments, stream);
  has_run_ = true;
}

void Replay::replay(Stretch& stretch, const Arguments& arguments, CUstream stream) const {
  if (const auto given = dims_and_pointers(arguments); !std::ranges::equal(given, stretch.given)) {
    stretch.given.clear();
    stretch.executable ? update(stretch, arguments) : build(stretch, arguments);
    stretch.given.assign(given.begin(), given.end());
  }
  const LaunchTimer timer(arguments.launching);
  check(driver().cuGraphLaunch(stretch.executable.get(), stream), "launching a graph");
}

void Replay::build(Stretch& stretch, const Arguments& arguments) const {
  const Context::Aside aside(executable_.context());
  stretch.graph = new_graph();
  stretch.nodes.clear();
  for (size_t index = stretch.first; index < stretch.end; ++index) {
    const Geometry::Step& sized = arguments.geometry.steps[index];
    KernelArguments::Block block;
    const std::span<const int64_t> words = executable_.fill_arguments(index, arguments, block);
    void* parameter = &block;
    CUgraphNodeParams node = sized.module->node(sized.blocks, &parameter);
    CUgraphNode before = stretch.nodes.empty() ? nullptr : stretch.nodes.back().handle;
    stretch.nodes.push_back(
        {add_node(stretch.graph.get(), node, before, sized.starts_early), sized.blocks, {words.begin(), words.end()}});
  }
  stretch.executable = instantiate(stretch.graph.get());
}

void Replay::update(Stretch& stretch, const Arguments& arguments) const {
  for (size_t index = stretch.first; index < stretch.end; ++index) {
    const Geometry::Step& sized = arguments.geometry.steps[index];
    Node& held = stretch.nodes[index - stretch.first];
    KernelArguments::Block block;
    const std::span<const int64_t> words = executable_.fill_arguments(index, arguments, block);
    if (held.blocks == sized.blocks && std::ranges::equal(words, held.words)) continue;
    void* parameter = &block;
    CUgraphNodeParams node = sized.module->node(sized.blocks, &parameter);
    const LaunchTimer timer(arguments.launching);
    check(graph_builder().cuGraphExecNodeSetParams(stretch.executable.get(), held.handle, &node), "changing a graph");
    held.blocks = sized.blocks;
    std::ranges::copy(words, held.words.begin());
  }
}

}  // namespace upfuse::runtime
