#include <doctest/doctest.h>

#include <cmath>

#include "ir/reference/reference.h"
#include "ir/spec/reader.h"
#include "ir/text.h"
#include "tests/host/plan_runner.h"
#include "tests/support/random_winograd.h"

namespace upfuse::test {
namespace {

ir::Spec layer(const std::string& keys, const std::string& shape, int channels, const std::string& before = "") {
  return ir::read_spec(str("{", keys, ", layout: channels_last, inputs: {x: ", shape, "}, ops: [", before,
                           "conv: {name: c, out_channels: ", channels, ", kernel_size: 3, padding: 1}]}"),
                       "test");
}

double multiplies_of(const compiler::Plan& plan) {
  double sum = 0;
  for (const compiler::Step& step : plan.steps) sum += step.multiplies;
  return sum;
}

}  // namespace

TEST_SUITE("winograd") {
  TEST_CASE("random layers agree with the reference on the host") {
    const std::vector<Trial> trials = winograd_trials(setting("UPFUSE_SEED", 1), setting("UPFUSE_TRIALS", 14), "tma");
    CHECK(check_trials(trials, run_plan_on_host) == std::ssize(trials));
  }

  TEST_CASE("so they do on mma.sync") {
    const std::vector<Trial> trials =
        winograd_trials(setting("UPFUSE_SEED", 1) + 100, setting("UPFUSE_TRIALS", 4), "mma");
    CHECK(check_trials(trials, run_plan_on_host, small_card(compiler::Target::typical(89))) == std::ssize(trials));
  }

  TEST_CASE("a wide layer takes two thirds of its multiplies, unless rewrites are off or the math is ieee") {
    const std::string shape = "[1, 512, 4, 64, 64]";
    const double all = 512.0 * 512 * 27 * 4 * 64 * 64;
    const compiler::PlanOptions asked{{compiler::Route::Fused, compiler::Choices::parse("winograd=d")}};
    const ir::Spec spec = layer("dtype: bfloat16", shape, 512);
    CHECK(multiplies_of(make_plan(spec, {}, asked)) == doctest::Approx(all * 2 / 3));
    CHECK_THROWS_AS(compiler::make_plan(spec, {}, {asked.search, false}), compiler::NoSchedule);
    CHECK_THROWS_AS(compiler::make_plan(layer("dtype: bfloat16, math: ieee", shape, 512), {}, asked),
                    compiler::NoSchedule);
  }

  TEST_CASE("it takes half of them only where a norm lets a bfloat16 spec have float16 operands") {
    const compiler::PlanOptions asked{{compiler::Route::Fused, compiler::Choices::parse("winograd=d outputs=4")}};
    const std::string shape = "[1, 96, 4, 32, 32]", norm = "rms_norm: 1, silu, ";
    CHECK(multiplies_of(make_plan(layer("dtype: bfloat16", shape, 96, norm), {}, asked)) ==
          doctest::Approx(96.0 * 96 * 27 * 4 * 32 * 32 / 2));
    for (const ir::Spec& spec : {layer("dtype: bfloat16", shape, 96), layer("dtype: float16", shape, 96, norm),
                                 layer("dtype: float32", shape, 96, norm),
                                 layer("dtype: bfloat16", shape, 96, "rms_norm: {dim: 1, eps: 0}, ")})
      CHECK_THROWS_AS(compiler::make_plan(spec, {}, asked), compiler::NoSchedule);
  }

  TEST_CASE("a wide layer takes them unasked, but not under the words of a direct schedule") {
    const ir::Spec spec = layer("dtype: bfloat16", "[1, 384, 4, 96, 160]", 384, "rms_norm: 1, silu, ");
    const double all = 384.0 * 384 * 27 * 4 * 96 * 160;
    CHECK(multiplies_of(compiler::make_plan(spec, {}, {})) == doctest::Approx(all / 2));
    CHECK(multiplies_of(compiler::make_plan(spec, {}, {{}, false})) == doctest::Approx(all));
    CHECK(multiplies_of(plan_for(spec, "tma orientation=cells")) == doctest::Approx(all));
  }

  TEST_CASE("the sums of a layer's inputs take at most 2 GiB") {
    CHECK_NOTHROW(plan_for(layer("dtype: float16", "[1, 256, 8, 512, 512]", 256), "winograd=h"));
    CHECK_THROWS_AS(plan_for(layer("dtype: float16", "[1, 256, 9, 512, 512]", 256), "winograd=h"),
                    compiler::NoSchedule);
  }

  TEST_CASE("a lone block of two warpgroups trades no registers") {
    const ir::Spec spec = layer("dtype: bfloat16", "[1, 96, 4, 32, 32]", 96, "rms_norm: 1, silu, ");
    const compiler::Plan plan = plan_for(spec, "tma outputs=4 channels=96 workers=1x4 blocks=1");
    CHECK(plan.steps.back().launch()->required_registers == 0);
  }

  TEST_CASE("a group norm's pass also applies the transform") {
    for (const char* before :
         {"group_norm: 4, silu, ", "group_norm: 4, silu, pad: {pad: [1, 1, 1, 1], mode: reflect}, "}) {
      const ir::Spec spec = layer("dtype: bfloat16", "[1, 32, 32, 32]", 32, before);
      CHECK(plan_for(spec, "winograd=h").steps.size() == plan_for(spec, "tma shares=1").steps.size());
    }
  }

  TEST_CASE("so does a norm over the channels, whose result is never stored") {
    const std::string before = "conv: {out_channels: 32, kernel_size: 3, padding: 1}, rms_norm: 1, silu, ";
    const compiler::Plan plan = plan_for(layer("dtype: bfloat16", "[1, 32, 32, 32]", 32, before), "winograd=h");
    const auto is_image = [](const compiler::Buffer& buffer) {
      return buffer.role == compiler::Buffer::Temporary && buffer.shape == Shape{1, 32, 32, 32};
    };
    CHECK(std::ranges::count_if(plan.buffers, is_image) == 1);
    CHECK(std::ranges::count_if(plan.kernels, [](const compiler::Kernel& kernel) {
            return kernel.name == "rms_norm_silu_scale_winograd_elements";
          }) == 1);
  }

  TEST_CASE("frames that have statistics of their own are not taken together") {
    const ir::Spec spec = ir::read_spec(
        "{dtype: bfloat16, layout: channels_last, inputs: {x: [1, 16, 4, 24, 24]}, ops: ["
        "conv: {out_channels: 16, kernel_size: 3, padding: 1}, amax: {dim: [3, 4], keepdim: true}]}",
        "test");
    CHECK_THROWS_AS(plan_for(spec, "winograd=d"), compiler::NoSchedule);
    CHECK_NOTHROW(plan_for(spec, "winograd=h"));
  }

  TEST_CASE("nothing overflows where the direct sum does not, and a NaN stays within its reach") {
    const ir::Spec spec = layer("dtype: float16", "[2, 8, 6]", 8);
    Tensors tensors = ir::random_tensors(spec, ir::Value::Input, {}, 1);
    tensors.merge(ir::random_tensors(spec, ir::Value::Weight, {}, 1));
    std::ranges::fill(tensors.at("c.bias").values, 0.0F);
    std::ranges::fill(tensors.at("x").values, 60000.0F);
    std::ranges::fill(tensors.at("c.weight").values, 0.03125F);
    tensors.at("x").values[5] = NAN;
    const std::vector<float> result =
        run_plan_on_host(spec, plan_for(spec, "tma orientation=cells winograd=w"), tensors).begin()->second.values;
    for (size_t i = 0; i < result.size(); ++i) {
      const bool is_reached = i < result.size() / 2 && i % 6 >= 4;
      CHECK((is_reached ? std::isnan(result[i]) : std::abs(result[i] - (i % 6 % 5 == 0 ? 30000.0F : 45000.0F)) < 40));
    }
  }
}

}  // namespace upfuse::test
