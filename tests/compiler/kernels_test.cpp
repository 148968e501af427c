#include <doctest/doctest.h>

#include "ir/parallel.h"
#include "ir/spec/reader.h"
#include "ir/text.h"
#include "runtime/cache/kernel_cache.h"
#include "tests/host/plan_runner.h"
#include "tests/support/checks.h"
#include "tests/support/layer_trials.h"
#include "tests/support/shared_suites.h"

namespace upfuse::test {
namespace {

void check_cases_on_host(const std::string& route) {
  check_cases([&](const ir::Spec& spec, const Tensors& tensors) {
    return run_plan_on_host(spec, plan_for(spec, route), tensors);
  });
}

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

void check_specs_compile(const std::string& architecture, const std::string& folder = "specs/") {
  std::vector<std::string> paths = spec_paths();
  std::erase_if(paths, [&](const std::string& path) { return !contains(path, folder); });
  REQUIRE(!paths.empty());
  std::vector<std::string> complaints(paths.size());
  parallel_for(std::ssize(paths), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) complaints[i] = compile_spec(paths[i], compiler::Target::named(architecture));
  });
  for (size_t i = 0; i < paths.size(); ++i) CHECK_MESSAGE(complaints[i].empty(), paths[i], ": ", complaints[i]);
}

}  // namespace

TEST_SUITE("kernel_cases") {
  TEST_CASE("the fused route gives PyTorch's results on the host") { check_cases_on_host(""); }
  TEST_CASE("the cudnn route gives PyTorch's results on the host") { check_cases_on_host("cudnn"); }
}

TEST_SUITE("directed_kernels") {
  TEST_CASE("unusual geometries and chains agree with the reference on the host") {
    const std::vector<Trial> trials = directed_trials(small_card());
    CHECK(check_trials(trials, run_plan_on_host) == std::ssize(trials));
  }
}

TEST_SUITE("tma_kernels") {
  TEST_CASE("layers that the copy engine feeds agree with the reference on the host") {
    const std::vector<Trial> trials = layer_trials(2);
    CHECK(check_trials(trials, run_plan_on_host) == std::ssize(trials));
  }
}

TEST_SUITE("function_accuracy") {
  TEST_CASE("every function is close to its definition on the host") {
    check_function_accuracy(run_plan_on_host, small_card());
  }
}

TEST_SUITE("specs_compile") {
  TEST_CASE("every spec compiles with NVRTC for sm_80") { check_specs_compile("sm_80"); }
  TEST_CASE("every spec compiles with NVRTC for sm_90") { check_specs_compile("sm_90"); }
  TEST_CASE("the core specs compile for the other cards") {
    for (const char* architecture : {"sm_86", "sm_89", "sm_100", "sm_120"})
      check_specs_compile(architecture, "specs/core/");
  }
}

}  // namespace upfuse::test
