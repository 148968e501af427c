#include <doctest/doctest.h>

#include <llvm/ADT/STLExtras.h>

#include <cmath>

#include "compiler/partition/ranges.h"
#include "compiler/passes/passes.h"
#include "ir/reference/agreement.h"
#include "ir/reference/reference.h"
#include "ir/spec/reader.h"
#include "ir/text.h"
#include "tests/host/plan_runner.h"
#include "tests/support/checks.h"
#include "tests/support/random_winograd.h"

namespace upfuse::test {
namespace {

const std::string kConv = "conv: {name: c, out_channels: 16, kernel_size: 3, padding: 1}";

ir::Spec spec_of(const std::string& keys, const std::string& shape, const std::string& ops) {
  return ir::read_spec(str("{", keys, ", layout: channels_last, inputs: {x: ", shape, "}, ops: [", ops, "]}"), "test");
}

/// Of the first output, with every weight's peak at 2. Infinite if there is none.
double bound_in(const ir::Spec& spec) {
  const ir::Graph graph = compiler::optimise(spec, {}).graph;
  const std::map<ir::NodeId, compiler::Bound> bounds = compiler::find_bounds(spec, graph);
  if (!bounds.contains(graph.outputs[0])) return INFINITY;
  double sum = 0;
  for (const auto& [peaks, factor] : bounds.at(graph.outputs[0])) sum += factor * std::pow(2, peaks.size());
  return sum;
}

double bound_after(const std::string& ops, const std::string& shape = "[2, 16, 5, 5]") {
  const std::string dims = contains(shape, "h") ? ", dims: {h: 5}" : "";
  return bound_in(spec_of("dtype: bfloat16" + dims, shape, ops));
}

/// `ops` make `next` of `past`, of `x`, and of its norm `n`, whose bound is 4. The state `other` takes `x`.
double bound_of_past(const std::string& ops, const char* keys = "closed_state: true") {
  return bound_in(ir::read_spec(
      str("{dtype: bfloat16, inputs: {x: [1, 16, 2], past: [1, 16, 2], other: [1, 16, 2]}, ops: [",
          "rms_norm: {name: n, dim: 1, affine: false}, relu: {name: y, input: past}, neg: {name: z, input: x}, ", ops,
          "], outputs: [y, next, z], state: {past: next, other: z}, ", keys, "}"),
      "test"));
}

void check_bound(const std::string& ops, double expected) {
  CHECK_MESSAGE(bound_after(ops) == doctest::Approx(expected), ops);
}

Tensors random_tensors_of(const ir::Spec& spec) {
  Tensors tensors = ir::random_tensors(spec, ir::Value::Input, {}, 1);
  tensors.merge(ir::random_tensors(spec, ir::Value::Weight, {}, 1));
  return tensors;
}

/// Both are divided by `scale`, since any tiny result would pass.
double error_of_plan(const ir::Spec& spec, const compiler::Plan& plan, const Tensors& tensors, float scale = 1) {
  std::vector<float> got = run_plan_on_host(spec, plan, tensors).begin()->second.values;
  std::vector<float> expected = run_reference(spec, tensors).begin()->second.values;
  for (float& value : llvm::concat<float>(got, expected)) value /= scale;
  return ir::relative_error(got, expected);
}

void check_scaled_weights(const ir::Spec& spec, const compiler::Plan& plan, float of_norm, float of_conv) {
  Tensors tensors = random_tensors_of(spec);
  for (const auto& [name, factor] :
       {std::pair{"n.weight", of_norm}, {"n.bias", of_norm}, {"c.weight", of_conv}, {"c.bias", of_norm * of_conv}}) {
    for (float& value : tensors.at(name).values) value *= factor;
  }
  for (const float outlier : {1.0F, 1e9F}) {
    tensors.at("x").values[100] = outlier;
    CHECK_MESSAGE(error_of_plan(spec, plan, tensors, of_norm * of_conv) < ir::tolerance(spec) / 8, name_of(spec.dtype),
                  " at ", of_norm, " and ", of_conv);
  }
}

std::string schedules_of(const compiler::Plan& plan) {
  std::string text;
  for (const compiler::Step& step : plan.steps) text += step.schedule + "\n";
  return text;
}

}  // namespace

TEST_SUITE("ranges") {
  TEST_CASE("a norm bounds its result by the root of the count that shares a statistic") {
    const std::string unit = "mul: x, sum: {dim: 1, keepdim: true}, sqrt, clamp: {name: length, min: 1e-12}, ";
    for (const auto& [ops, expected] : std::vector<std::pair<std::string, double>>{
             {"instance_norm", 5},
             {"group_norm: {num_groups: 4, affine: false}", 10},
             {"group_norm: 4, silu", 10 * 2 + 2},
             {"layer_norm: {dim: 1, affine: false}, mul: -3, sub: 1", 4 * 3 + 1},
             {"rms_norm: 1, leaky_relu: 0.5, max_pool: 2", 4 * 2 * 1.5},
             {"batch_norm: {training: true, affine: false}", std::sqrt(50)},
             {"instance_norm, pad: {pad: [1, 1], value: -7}", 5 + 7},
             {"instance_norm: {name: a}, rms_norm: {name: b, dim: 1, affine: false}, cat: {inputs: [a, b], dim: 2}", 9},
             {unit + "div: {input: x, other: length}", 1}})
      check_bound(ops, expected);
    CHECK(bound_after("rms_norm: {dim: 1, affine: false}", "[1, 16, h, h]") == doctest::Approx(4));
    CHECK(bound_after("instance_norm", "[1, 16, h, h]") == doctest::Approx(1 << 20));
    CHECK(bound_after("rms_norm: {dim: [2, 3], affine: false}", "[1, 16, h, h]") == doctest::Approx(1 << 20));
  }

  TEST_CASE("nothing else has a bound") {
    const std::string squares = "mul: x, mean: {dim: 1, keepdim: true}, ";
    for (const std::string& ops : std::vector<std::string>{
             "relu", "tanh", "batch_norm", "instance_norm, add: x", "instance_norm, exp", "instance_norm, " + kConv,
             "instance_norm: {name: a}, mul: a", "instance_norm, mul: 1e9, tanh", "instance_norm, mul: 1e30, mul: 1e30",
             squares + "sub: 1e-5, rsqrt, mul: x", squares + "clamp: {max: 1}, rsqrt, mul: x",
             squares + "reciprocal, mul: x", squares + "sqrt, mul: x",
             squares + "rsqrt: {name: r}, exp: {input: x}, mul: r", squares + "rsqrt, permute: [0, 1, 3, 2], mul: x",
             "relu, " + squares + "rsqrt, mul: x", squares + "sqrt, div: x"})
      CHECK_MESSAGE(std::isinf(bound_after(ops)), ops);
  }

  TEST_CASE("closed state keeps the bound of all that is moved into it") {
    const std::string last = ", slice: {name: next, dim: 2, start: -3, end: -1}";
    const std::string shifted = "cat: {inputs: [past, n], dim: 2}" + last;
    CHECK(bound_of_past(shifted) == doctest::Approx(4));
    CHECK(bound_of_past("mul: {name: next, input: n, other: 3}") == doctest::Approx(12));
    CHECK(bound_of_past("cat: {inputs: [past, n], dim: 2}, pad: {pad: [0, 2], value: 50}" + last) >= 50);
    CHECK(std::isinf(bound_of_past(shifted, "")));
    for (const std::string& ops : {"cat: {inputs: [x, n], dim: 2}" + last, "cat: {inputs: [other, n], dim: 2}" + last,
                                   "mul: {name: more, input: past, other: 2}, cat: {inputs: [more, n], dim: 2}" + last,
                                   std::string("add: {name: next, input: past, other: n}"),
                                   std::string("flip: {name: next, input: past, dims: 2}")})
      CHECK_MESSAGE(std::isinf(bound_of_past(ops)), ops);
  }

  TEST_CASE("a causal layer takes float16 operands from its closed state, also one that is at its bound") {
    for (const auto& [dtype, words] :
         {std::pair{"float32", "tma operands=float16"}, {"bfloat16", "winograd=d outputs=4"}}) {
      const ir::Spec spec =
          ir::read_spec(str("{dtype: ", dtype,
                            ", layout: channels_last, inputs: {x: [1, 16, 4, 6, 8], past: [1, 16, 2, 6, 8]}, ops: [",
                            "rms_norm: {name: n, dim: 1}, silu: {name: a}, slice: {name: next, dim: 2, start: -2}, ",
                            "cat: {inputs: [past, a], dim: 2}, conv: {name: c, out_channels: 16, kernel_size: 3, "
                            "padding: [0, 1, 1]}], ",
                            "outputs: [c, next], state: {past: next}, closed_state: true}"),
                        "test");
      const compiler::Plan plan = plan_for(spec, words);
      check_contains(schedules_of(plan), "operands=float16");
      Tensors tensors = random_tensors_of(spec);
      CHECK(llvm::all_of(tensors.at("past").values, [](float value) { return value == 0; }));
      for (float& value : tensors.at("n.weight").values) value *= 0x1p40F;
      tensors.at("x").values[100] = 1e9;
      for (int step = 0; step < 2; ++step) {
        CHECK(error_of_plan(spec, plan, tensors, 0x1p40F) < ir::tolerance(spec) / 8);
        tensors.at("past") = run_plan_on_host(spec, plan, tensors).at("next");
      }
    }
  }

  TEST_CASE("a wide float32 layer after a norm takes float16 operands from the norm's own pass") {
    const std::string shape = "[1, 256, 128, 128]", conv = "conv: {out_channels: 256, kernel_size: 3, padding: 1}";
    const auto plan = [&](const std::string& keys, const std::string& ops, bool rewrites = true) {
      return compiler::make_plan(spec_of(keys, shape, ops), {}, {{}, rewrites});
    };
    const std::string block = "group_norm: 32, silu, " + conv;
    const compiler::Plan narrowed = plan("dtype: float32", block), as_written = plan("dtype: float32", block, false);
    check_contains(schedules_of(narrowed), "operands=float16");
    CHECK(narrowed.steps.size() == as_written.steps.size());
    for (const compiler::Plan& other :
         {as_written, plan("dtype: float32, math: ieee", block), plan("dtype: float32", "silu, " + conv),
          plan_for(spec_of("dtype: bfloat16", shape, block), "tma shares=1")})
      CHECK_FALSE(contains(schedules_of(other), "=float16"));
  }

  TEST_CASE("planning a pass visits a value once, however many paths lead to it") {
    for (const std::string first :
         {"conv: {name: a0, out_channels: 256, kernel_size: 3}",
          "conv: {out_channels: 256, kernel_size: 3}, group_norm: {name: a0, num_groups: 32}"}) {
      std::string ops = first;
      for (int i = 0; i < 40; ++i) ops += str(", add: {name: a", i + 1, ", other: a", i, "}");
      const ir::Spec spec = spec_of("dtype: float32", "[8, 256, 34, 34]",
                                    ops + ", conv: {out_channels: 256, kernel_size: 3, padding: 1}");
      CHECK_FALSE(compiler::make_plan(spec, {}, {}).steps.empty());
    }
  }

  TEST_CASE("weights of any size keep their digits, and an input at its bound does not overflow") {
    for (const auto& [dtype, words] : {std::pair{"dtype: float32", "tma orientation=channels operands=float16"},
                                       {"dtype: bfloat16", "winograd=h outputs=4"}}) {
      const ir::Spec spec = spec_of(dtype, "[1, 16, 24, 24]", "group_norm: {name: n, num_groups: 1}, " + kConv);
      const compiler::Plan plan = plan_for(spec, words);
      for (const auto& [of_norm, of_conv] : {std::pair{1.0F, 1.0F}, {1e20F, 1e-3F}, {1e-20F, 1e25F}, {1e-9F, 1e-9F}})
        check_scaled_weights(spec, plan, of_norm, of_conv);
    }
  }

  TEST_CASE("a bias comes through weights that are zero or next to nothing") {
    const ir::Spec spec = spec_of("dtype: float32", "[1, 16, 6, 6]", "group_norm: {name: n, num_groups: 1}, " + kConv);
    const compiler::Plan plan = plan_for(spec, "tma operands=float16");
    for (const float factor : {0.0F, 1e-30F}) {
      Tensors tensors = random_tensors_of(spec);
      for (const char* name : {"n.weight", "n.bias", "c.weight"}) {
        for (float& value : tensors.at(name).values) value *= factor;
      }
      tensors.at("c.bias").values[3] = 1e15;
      CHECK(error_of_plan(spec, plan, tensors) < 1e-6);
    }
  }

  TEST_CASE("F(4,3) in float16 is closer to the reference than the direct sum in bfloat16") {
    const ir::Spec spec = spec_of("dtype: bfloat16, outputs: [c], dtypes: {c: float32}", "[1, 32, 24, 24]",
                                  "group_norm: 4, silu, " + kConv);
    const Tensors tensors = random_tensors_of(spec);
    CHECK(error_of_plan(spec, plan_for(spec, "winograd=h outputs=4"), tensors) <
          error_of_plan(spec, plan_for(spec, "tma operands=bfloat16"), tensors) * 0.7);
  }

  TEST_CASE("random layers after a norm agree with the reference on the host") {
    const std::vector<Trial> trials = narrowed_trials(setting("UPFUSE_SEED", 1), setting("UPFUSE_TRIALS", 8));
    CHECK(check_trials(trials, run_plan_on_host) == std::ssize(trials));
  }
}

}  // namespace upfuse::test
