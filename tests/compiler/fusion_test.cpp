#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/plan/drawing.h"
#include "ir/reference/reference.h"
#include "ir/spec/reader.h"
#include "ir/text.h"
#include "tests/host/plan_runner.h"
#include "tests/support/checks.h"
#include "tests/support/trials.h"

namespace upfuse::test {
namespace {

using compiler::Plan;

/// `before` and `after` are ops around a doubling of [N, channels, 32, 32] to 32 channels, which is named `up`.
ir::Spec around(const std::string& before, const std::string& after, int channels = 16, int batch = 256) {
  return ir::read_spec(
      str("{inputs: {x: [", batch, ", ", channels, ", 32, 32], skip: [", batch, ", 8, 64, 64]}, ops: [", before,
          "conv_transpose: {name: up, out_channels: 32, kernel_size: 4, stride: 2, padding: 1}, ", after, "]}"),
      "test");
}

/// What kind of kernel each step is, whatever its engine.
std::string kernels_of(const Plan& plan) {
  std::vector<std::string> kinds;
  for (const compiler::Step& step : plan.steps)
    kinds.push_back(step.title().substr(0, step.title().find_first_of("_:")));
  return join(kinds);
}

Plan plan_of(const ir::Spec& spec) { return plan_for(spec, "", {}); }

Plan plan_reusing(const ir::Spec& spec, const std::string& way) {
  compiler::PlanOptions options{compiler::Route::Fused};
  options.picks[make_plan(spec, small_card(), options).choices.at(0).key] = way;
  return make_plan(spec, small_card(), options);
}

}  // namespace

TEST_SUITE("fusion") {
  TEST_CASE("these chains are one kernel") {
    for (const char* before : {"elu, ", "pad: {pad: [1, 1, 1, 1], mode: reflect}, ", "cat: {inputs: [x, x]}, relu, "}) {
      CHECK_MESSAGE(kernels_of(plan_of(around(before, "relu"))) == "conv", before);
    }
    for (const char* after : {"layer_norm, avg_pool: 2, gelu", "softmax: 3", "max_pool: 2, relu, avg_pool: 2",
                              "tanh, slice: {dim: 3, start: 5, end: -2}", "relu: {name: a}, cat: {inputs: [a, up]}"}) {
      CHECK_MESSAGE(kernels_of(plan_of(around("", after))) == "conv", after);
    }
  }

  TEST_CASE("a pool joins its convolution also when the sizes come from dims") {
    const ir::Spec spec = ir::read_spec(
        "{dims: {h: 64}, inputs: {x: [8, 16, h, 64]}, ops: [conv: {out_channels: 16, kernel_size: 3}, max_pool: 2]}",
        "test");
    CHECK(kernels_of(plan_of(spec)) == "conv");
  }

  TEST_CASE("a concatenation copies only what no convolution writes") {
    const Plan plan = plan_of(around("", "cat: {inputs: [skip, up]}"));
    CHECK(kernels_of(plan) == "conv, map");
    CHECK(plan.workspace_bytes.hint() == 0);
  }

  TEST_CASE("the drawing shows each piece of a concatenation in the step that makes it") {
    const std::string text = draw(plan_of(around("", "tanh: {name: side, input: skip}, cat: {inputs: [side, up]}")));
    const size_t second = text.find("cluster_1");
    REQUIRE(second != std::string::npos);
    CHECK(text.rfind("= conv_transpose") < second);
    CHECK(text.find("= tanh") > second);
    check_contains(text, "= tanh");
  }

  TEST_CASE("a global pool never stores what it pools") {
    const ir::Spec spec = around("", "relu, adaptive_avg_pool: 1");
    const Plan plan = plan_of(spec);
    CHECK(kernels_of(plan) == "conv, rows");
    CHECK(plan.workspace_bytes.hint() * 50 < elements(spec.values[spec.ops[0].result].shape).hint() * 4);
  }

  TEST_CASE("a norm recomputes a cheap convolution, and is applied in place after a dear one") {
    CHECK(kernels_of(plan_of(around("", "group_norm: 4", 4))) == "conv, rows, conv");
    const Plan dear = plan_of(around("", "group_norm: 4", 512));
    CHECK(kernels_of(dear) == "conv, rows, map");
    CHECK(dear.workspace_bytes.hint() * 10 < dear.bytes_of(dear.steps.back().writes));
  }

  TEST_CASE("either way, the variance stays right under a large mean") {
    const ir::Spec spec = around("", "add: 1000, group_norm: {num_groups: 4, affine: false}", 4, 2);
    Tensors tensors = random_tensors(spec, ir::Value::Input, {}, 1);
    tensors.merge(random_tensors(spec, ir::Value::Weight, {}, 1));
    for (const std::string way : {"store", "recompute"}) {
      const Plan plan = plan_reusing(spec, way);
      CHECK(kernels_of(plan) == (way == "store" ? "conv, rows, map" : "conv, rows, conv"));
      const Tensors outputs = run_plan_on_host(spec, plan, tensors);
      const std::vector<float>& y = outputs.at("output").values;
      const double variance = std::inner_product(y.begin(), y.end(), y.begin(), 0.0) / static_cast<double>(y.size());
      CHECK_MESSAGE(std::abs(variance - 1) < 1e-3, way, ": ", variance);
    }
  }

  TEST_CASE("an infinite input spoils only its own sample's statistics") {
    const ir::Spec spec = around("", "relu, amax: [1, 2, 3]", 4, 2);
    Tensors tensors = random_tensors(spec, ir::Value::Input, {}, 1);
    tensors.merge(random_tensors(spec, ir::Value::Weight, {}, 1));
    std::vector<float>& x = tensors.at("x").values;
    x[x.size() / 2] = INFINITY;
    const std::vector<float> peaks = run_plan_on_host(spec, plan_for(spec, "wgmma"), tensors).at("output").values;
    CHECK(std::isfinite(peaks.at(0)));
    CHECK(peaks.at(1) == INFINITY);
  }

  TEST_CASE("one plan of each fusion serves other dims") {
    const std::string start =
        "{dims: {n: 2, d: 4, h: 12, w: 14}, inputs: {x: [n, 8, d, h, w]}, ops: ["
        "conv_transpose: {name: up, out_channels: 8, kernel_size: 3, stride: 2, padding: [1, 0, 0]}, ";
    std::vector<Trial> trials;
    for (const char* tail :
         {"group_norm: 2", "relu, max_pool: 2, mean: [2, 3, 4]", "mean: [3, 4]", "softmax: [2, 3, 4]",
          "relu: {name: a}, cat: {inputs: [a, up]}", "slice: {dim: 4, start: 1, end: -1}"}) {
      for (const char* route : {"wgmma", "fma"}) {
        trials.push_back({str(start, tail, "]}"),
                          route,
                          trials.size() + setting("UPFUSE_SEED", 1),
                          {{2, 4, 12, 14}, {1, 2, 1, 3}, {3, 3, 17, 5}}});
      }
    }
    CHECK(check_trials(trials, run_plan_on_host) == std::ssize(trials));
  }

  TEST_CASE("the plan says why a row is not reduced in the tile") {
    const ir::Spec spec = around("pad: [0, 1], ", "layer_norm");
    check_contains(describe(plan_of(spec)), "whole rows do not fill a tile");
  }
}

}  // namespace upfuse::test
