#include <doctest/doctest.h>

#include "ir/parallel.h"
#include "ir/spec/reader.h"
#include "runtime/cache/kernel_cache.h"
#include "runtime/tune/planning.h"
#include "tests/support/checks.h"
#include "tests/support/trials.h"

namespace upfuse::test {
namespace {

/// What is wrong; empty if nothing.
std::string compile_spec(const std::string& path, const compiler::Target& target) {
  try {
    const compiler::Plan plan = plan_for(ir::read_spec(read_text(path), path), "", target);
    for (const compiler::Kernel& kernel : plan.kernels) {
      const std::string cubin = *runtime::cubin_of(kernel.source, target);
      if (cubin.empty()) return "a cubin is empty";
      // An instruction that the card lacks becomes a call into the driver.
      if (contains(cubin, "__cuda_syscall")) return kernel.name + " makes a system call";
    }
    return "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

std::vector<std::string> specs_in(const std::string& folder) {
  std::vector<std::string> paths = spec_paths();
  std::erase_if(paths, [&](const std::string& path) { return !contains(path, folder); });
  REQUIRE(!paths.empty());
  return paths;
}

void check_specs_compile(const std::string& architecture, const std::string& folder = "specs/") {
  // Only cubins get there. A kept schedule would spare the search that is being tested.
  const CacheIn cubins(kept_folder("cubins"));
  const std::vector<std::string> paths = specs_in(folder);
  std::vector<std::string> complaints(paths.size());
  parallel_for(std::ssize(paths), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) complaints[i] = compile_spec(paths[i], compiler::Target::named(architecture));
  });
  for (size_t i = 0; i < paths.size(); ++i) CHECK_MESSAGE(complaints[i].empty(), paths[i], ": ", complaints[i]);
}

auto checked_plan(const ir::Spec& spec, const compiler::Target& target) {
  const Options options;
  runtime::Reporter reporter(options);
  return runtime::plan_untuned(target, spec, options, reporter).plan;
}

void check_no_spills(const ir::Spec& spec, const std::string& architecture) {
  const compiler::Target target = compiler::Target::named(architecture);
  const auto plan = checked_plan(spec, target);
  REQUIRE(!plan->kernels.empty());
  for (const compiler::Kernel& kernel : plan->kernels) {
    const compiler::Registers registers = runtime::machine_code_of(kernel.source, target).registers;
    INFO(spec.name, " on ", architecture, ": ", kernel.name);
    CHECK(registers.used > 0);
    CHECK(registers.spilled_bytes == 0);
  }
}

void check_core_has_no_spills(const std::string& architecture) {
  for (const std::string& path : specs_in("specs/core/"))
    check_no_spills(ir::read_spec(read_text(path), path), architecture);
}

}  // namespace

TEST_SUITE("specs_compile") {
  TEST_CASE("every spec compiles with NVRTC for sm_80") { check_specs_compile("sm_80"); }
  TEST_CASE("every spec compiles with NVRTC for sm_90") { check_specs_compile("sm_90"); }
  TEST_CASE("the core specs compile for the other cards") {
    for (const char* architecture : {"sm_86", "sm_89", "sm_100", "sm_120"})
      check_specs_compile(architecture, "specs/core/");
  }
  TEST_CASE("a layer that takes its frames from several tensors does not crash NVRTC") {
    const ir::Spec spec = ir::read_spec(R"(
      dtype: bfloat16
      layout: channels_last
      dims: {h: 8, w: 8}
      inputs: {past: [1, 384, 1, h, w], x: [1, 384, 2, h, w]}
      ops:
        - cat: {inputs: [past, x], dim: 2}
        - pad: {pad: [0, 0, 0, 0, 1, 0]}
        - conv: {out_channels: 384, kernel_size: 3, padding: [0, 1, 1]})",
                                        "layer");
    const compiler::Target target = compiler::Target::named("sm_90");
    const compiler::Plan plan = plan_for(spec, "tma shares=6 channels=128 cells=64 rows=box", target);
    for (const compiler::Kernel& kernel : plan.kernels) CHECK_FALSE(runtime::cubin_of(kernel.source, target)->empty());
  }
  TEST_CASE("no kernel of a core spec spills registers on an A100 or a GeForce") {
    for (const char* architecture : {"sm_80", "sm_89"}) check_core_has_no_spills(architecture);
  }
}

TEST_SUITE("spills") {
  TEST_CASE("no kernel of a core spec spills registers on sm_90") { check_core_has_no_spills("sm_90"); }

  TEST_CASE("a layer whose likeliest schedules all spill on sm_80 gets one with more registers") {
    for (const char* rest : {"{x: [4, 64, 65536], r: [4, 64, 65536]}, ops: [conv: {input: x, out_channels: 64, "
                             "kernel_size: 11, padding: 5}, "
                             "add: {name: sum, other: r}, leaky_relu: {name: y}], outputs: [sum, y]",
                             "{x: [1, 256, 256, 256]}, ops: [interpolate: {scale_factor: 2}, "
                             "conv: {out_channels: 256, kernel_size: 3, padding: 1}, group_norm: 32]"})
      check_no_spills(ir::read_spec(str("{dtype: float16, layout: channels_last, inputs: ", rest, "}"), "layer"),
                      "sm_80");
  }

  TEST_CASE("a layer that spills beside its norm hands that on, and keeps Winograd's products") {
    const ir::Spec spec = ir::read_spec(R"(
      dtype: bfloat16
      layout: channels_last
      inputs: {x: [1, 96, 6, 720, 1280], skip: [1, 96, 4, 720, 1280]}
      ops:
        - rms_norm: {input: x, dim: 1}
        - conv: {out_channels: 96, kernel_size: 3, padding: [0, 1, 1]}
        - add: {name: sum, other: skip}
        - rms_norm: {dim: 1}
        - silu: {name: y}
      outputs: [sum, y])",
                                        "layer");
    const auto plan = checked_plan(spec, compiler::Target::named("sm_90"));
    CHECK(std::ranges::any_of(plan->steps, [](const auto& step) { return contains(step.schedule, "outputs=4"); }));
  }
}

}  // namespace upfuse::test
