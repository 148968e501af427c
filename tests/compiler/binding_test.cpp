#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "ir/reference/reference.h"
#include "ir/spec/reader.h"
#include "ir/storage.h"
#include "ir/text.h"
#include "runtime/api/internals.h"
#include "tests/host/plan_runner.h"
#include "tests/support/checks.h"
#include "tests/support/trials.h"

namespace upfuse::test {
namespace {

ir::Spec spec_of(const std::string& dtype, const std::string& tail) {
  return ir::read_spec(str("{dtype: ", dtype,
                           ", inputs: {x: [2, 4, 5, 6]}, params: {p: [1, 6, 11, 12]}, ops: [conv_transpose: {name: up, "
                           "out_channels: 6, groups: 2, kernel_size: [3, 2], stride: 2}, ",
                           tail, "]}"),
                       "test");
}

Tensors data_for(const ir::Spec& spec) {
  Tensors tensors = random_tensors(spec, ir::Value::Input, {}, 1);
  tensors.merge(random_tensors(spec, ir::Value::Weight, {}, 1));
  return tensors;
}

}  // namespace

TEST_SUITE("binding") {
  TEST_CASE("weights are read in each dtype and layout") {
    const ir::Spec spec = spec_of("float32", "batch_norm, add: p, avg_pool: 2");
    for (const char* route : {"", "fma", "cudnn"}) {
      const compiler::Plan plan = plan_for(spec, route);
      for (const DType dtype : {DType::Float16, DType::BFloat16}) {
        Tensors tensors = data_for(spec);
        for (auto& entry : tensors) convert(entry.second, dtype);
        const std::vector<float> plain = run_plan_on_host(spec, plan, tensors).at("output").values;
        const bool same =
            run_with_weights_as({dtype, Layout::ChannelsLast}, spec, plan, tensors).at("output").values == plain;
        CHECK_MESSAGE(same, route, " ", name_of(dtype));
      }
    }
  }

  TEST_CASE("a norm's statistics stay float32 in a float16 spec") {
    const ir::Spec spec = spec_of("float16", "batch_norm: {name: bn, affine: false}");
    Tensors tensors = data_for(spec);
    std::ranges::fill(tensors.at("up.weight").values, 0);
    std::ranges::fill(tensors.at("up.bias").values, 800);
    std::ranges::fill(tensors.at("bn.running_mean").values, 0);
    std::ranges::fill(tensors.at("bn.running_var").values, 160000);
    CHECK(run_reference(spec, tensors).at("output").values.at(0) == 2);
    CHECK(run_plan_on_host(spec, plan_for(spec, ""), tensors).at("output").values.at(0) == 2);
  }

  TEST_CASE("a finite weight that would become infinite is named, and an infinite one is taken") {
    const ir::Spec spec = spec_of("float16", "relu");
    Tensors tensors = data_for(spec);
    for (const float value : {70000.0F, INFINITY}) {
      tensors.at("up.weight").values.back() = value;
      const std::string expected =
          std::isinf(value) ? ""
                            : "weight 'up.weight' has a value that is too large for float16; use bfloat16 or float32";
      CHECK(error_of([&] { run_reference(spec, tensors); }) == expected);
      for (const char* route : {"mma", "cudnn"})
        CHECK(error_of([&] { run_plan_on_host(spec, plan_for(spec, route), tensors); }) == expected);
    }
  }

  TEST_CASE("long chains of ops on weights alone are folded, and may be an output") {
    const std::string chain = join(std::vector<std::string>(300, "tanh, add: p"));
    const std::string spec =
        str("{inputs: {x: [2, 4, 5]}, params: {p: [4, 5]}, outputs: [y, w], ops: [neg: {input: p}, ", chain,
            ", neg: {name: w}, mul: {input: x, other: w, name: y}]}");
    CHECK(plan_for(ir::read_spec(spec, "test"), "").steps.size() == 2);
    CHECK(check_trials({{spec}}, run_plan_on_host) == 1);
  }
}

}  // namespace upfuse::test
