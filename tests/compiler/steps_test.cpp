#include "ir/cuts/steps.h"

#include <doctest/doctest.h>
#include <llvm/ADT/STLExtras.h>

#include "compiler/plan/printing.h"
#include "ir/cuts/parts.h"
#include "ir/cuts/stages.h"
#include "ir/reference/reference.h"
#include "ir/spec/reader.h"
#include "ir/text.h"
#include "runtime/api/internals.h"
#include "tests/host/plan_runner.h"
#include "tests/support/checks.h"
#include "tests/support/piece_trials.h"
#include "tests/support/random_cuttable.h"
#include "tests/support/trials.h"
#include "upfuse/pieces.h"

namespace upfuse::test {
namespace {

/// Along the last dim, with the others as the spec has them.
ir::Steps steps_of(const ir::Spec& spec, int64_t chunk, double least_saving) {
  const ir::Cuts cuts = ir::require_cuts(spec, static_cast<int>(spec.dim_names.size()) - 1);
  return ir::find_steps(
      spec, cuts, {Shape(spec.dim_hints.begin(), spec.dim_hints.end()), round_up(chunk, cuts.step), least_saving});
}

/// The waveform decoder of a medium Piper voice.
ir::Spec voice(int64_t batch, int64_t length) {
  std::string ops = "conv: {out_channels: 256, kernel_size: 7, padding: 3}, ";
  for (const auto& [channels, rate] : {std::pair(128, 8), {64, 8}, {32, 4}}) {
    ops += str("leaky_relu: 0.1, conv_transpose: {name: up", channels, ", out_channels: ", channels,
               ", kernel_size: ", 2 * rate, ", stride: ", rate, ", padding: ", rate / 2, "}, ");
    for (const auto& [kernel, first, second] : {std::tuple(3, 1, 2), {5, 2, 6}, {7, 3, 12}}) {
      std::string last = str("up", channels);
      for (const int dilation : {first, second}) {
        const std::string input = std::exchange(last, str("r", channels, "_", kernel, "_", dilation));
        ops += str("leaky_relu: {input: ", input, ", negative_slope: 0.1}, conv: {out_channels: ", channels,
                   ", kernel_size: ", kernel, ", dilation: ", dilation, ", padding: same}, add: {name: ", last,
                   ", other: ", input, "}, ");
      }
    }
    ops += str("add: {input: r", channels, "_3_2, other: r", channels, "_5_6}, add: r", channels, "_7_12, div: 3, ");
  }
  return ir::read_spec(str("{dtype: float16, dims: {n: ", batch, ", t: ", length, "}, inputs: {x: [n, 192, t]}, ops: [",
                           ops, "leaky_relu, conv: {out_channels: 1, kernel_size: 7, padding: 3}, tanh]}"),
                       "voice");
}

/// Two residual blocks of a video decoder, and more frames between them. `frames` is their padding.
ir::Spec video(const std::string& frames, const std::string& mode, int64_t channels, int64_t side) {
  const auto layer = [&] {
    return str("pad: {pad: [0, 0, 0, 0, ", frames, "], mode: ", mode, "}, conv: {out_channels: ", channels,
               ", kernel_size: 3, padding: [0, 1, 1]}, ");
  };
  const auto block = [&](const char* skip) {
    return str("rms_norm: 1, silu, ", layer(), "rms_norm: 1, silu, ", layer(), "add: ", skip, ", ");
  };
  return ir::read_spec(str("{dtype: bfloat16, dims: {t: 8}, inputs: {x: [1, 16, t, ", side, ", ", side, "]}, ops: [",
                           "conv: {name: a, out_channels: ", channels, ", kernel_size: 1}, ", block("a"),
                           "repeat_interleave: {dim: 2, repeats: 2}, slice: {name: b, dim: 2, start: 1}, ", block("b"),
                           "silu, conv: {out_channels: 16, kernel_size: 1}]}"),
                       "video");
}

/// `ops` lie between a norm and a layer that needs two more frames.
ir::Spec causal_layer(const std::string& dtype, const std::string& ops) {
  return ir::read_spec(str("{dtype: ", dtype, ", layout: channels_last, dims: {t: 8}, inputs: {x: [1, 16, t, 6, 8]}, ",
                           "ops: [rms_norm: {name: n, dim: 1}, ", ops,
                           ", conv: {out_channels: 16, kernel_size: 3, padding: [0, 1, 1]}]}"),
                       "causal");
}

struct Work {
  int launches = 0;
  double multiplies = 0;
  /// By kernels that do not convolve.
  int64_t written = 0;
  std::string plan;
};

/// Under these words no layer takes Winograd's products, which would change both counts.
constexpr const char* kDirect = "shares=1";

Work work_of(const ir::Spec& spec, const char* words = "") {
  const compiler::Plan plan = plan_for(spec, words, compiler::Target::named("sm_90"));
  Work work{.plan = describe(plan)};
  for (const compiler::Step& step : plan.steps) {
    ++work.launches;
    work.multiplies += step.multiplies;
    if (step.multiplies == 0) work.written += elements(step.shape).hint();
  }
  return work;
}

Work work_of_whole(const ir::Spec& spec) {
  return work_of(ir::with_dims(spec, {spec.dim_hints.begin(), spec.dim_hints.end()}));
}

/// At the hint of its last dim, and at another `length`.
void check_on_host(ir::Spec spec, const std::string& route, int64_t length, const std::string& what) {
  const compiler::Plan plan = plan_for(spec, route);
  // For random edges, since zeros would hide where one is read. They lie within the bounds of these norms.
  spec.has_closed_state = false;
  for (const int64_t own : {spec.dim_hints.back(), length}) {
    // The inputs need not show it.
    spec.dim_hints.back() = own;
    Tensors tensors = ir::random_tensors(spec, ir::Value::Input, spec.dim_hints, 1);
    tensors.merge(ir::random_tensors(spec, ir::Value::Weight, {}, 1));
    CHECK_MESSAGE(compare(spec, run_plan_on_host(spec, plan, tensors), ir::run_reference(spec, tensors)).passed(),
                  what);
  }
}

/// Also where the inputs end within a step.
void check_on_host(const ir::Steps& steps, const std::string& route, const std::string& what) {
  for (const ir::Step& step : steps.list)
    check_on_host(step.spec, route, (step.spec.dim_hints.back() + step.lead) / 2, what);
}

}  // namespace

TEST_SUITE("steps") {
  TEST_CASE("state has its channels last, whatever the spec's layout") {
    const Spec spec = Spec::from_string(kEchoSpec);
    CHECK(spec.state() == std::map<size_t, size_t>{{0, 1}});
    for (const TensorInfo& info : {spec.inputs()[0], spec.outputs()[1]}) CHECK(info.layout == Layout::ChannelsLast);
    for (const TensorInfo& info : {spec.inputs()[1], spec.outputs()[0]}) CHECK(info.layout == Layout::Contiguous);
    for (const compiler::Buffer& buffer : plan_for(internals(spec), "").buffers) {
      if (buffer.role == compiler::Buffer::Input) CHECK(buffer.layout == spec.inputs()[buffer.index].layout);
      if (buffer.role == compiler::Buffer::Output) CHECK(buffer.layout == spec.outputs()[buffer.index].layout);
    }
    CHECK(check_trials({{kEchoSpec, "", 0, {{2, 5}, {1, 1}}}, {kEchoSpec, "cudnn"}}, run_plan_on_host) == 2);
  }

  TEST_CASE("state that does not fit is refused") {
    const auto spec_with = [](const char* keys) {
      return Spec::from_string(
          str("{dtype: float16, dims: {t: 2}, inputs: {a: [t], b: [t], c: [2], d: [3], e: [t, 1]}, ",
              "ops: [relu: {name: y}], outputs: y, ", keys, "}"));
    };
    const auto error_with = [&](const char* keys) { return error_of([&] { spec_with(keys); }); };
    CHECK(error_with("state: {b: y}") == "");
    check_contains(error_with("state: {f: y}"), "no input is named 'f'");
    check_contains(error_with("state: {a: b}"), "no output is named 'b'");
    check_contains(error_with("state: {a: y, b: y}"), "output 'y' replaces two inputs");
    check_contains(error_with("state: {d: y}"), "must have the dtype and the shape of input 'd'");
    check_contains(error_with("state: {e: y}"), "must have the dtype and the shape of input 'e'");
    check_contains(error_of([&] { (void)spec_with("state: {c: y}").inputs({{"t", 3}}); }), "the shape of input 'c'");
    check_contains(error_with("state: {a: y}, dtypes: {a: float32}"), "must have the dtype and the shape of input 'a'");
  }

  TEST_CASE("a voice's step keeps its chains, and computes little twice") {
    const Work step = work_of(steps_of(voice(64, 54), 32, StreamOptions().least_saving).list[1].spec);
    const Work chunk = work_of_whole(voice(64, 32));
    CHECK_MESSAGE(step.launches <= work_of_whole(voice(64, 54)).launches, step.plan);
    CHECK(step.written == 0);
    CHECK(step.multiplies < 1.15 * chunk.multiplies);
  }

  TEST_CASE("a video's step computes each frame once, and copies only edges") {
    constexpr int64_t kFrame = int64_t{128} * 128 * 128, kPair = 128 * 128;
    for (const auto& [frames, mode] : {std::pair("2, 0", "constant"), {"2, 0", "replicate"}, {"1, 1", "replicate"}}) {
      const Work step = work_of(steps_of(video(frames, mode, 128, 128), 2, 0).list[1].spec, kDirect);
      CHECK_MESSAGE(step.multiplies <= kPair * (2 * 2 + 2 * 4) * 27 * 128 * 128 + (2 + 4) * 16 * kFrame, step.plan);
      // The rows of a norm, and the edges that are shorter than their chunks.
      CHECK_MESSAGE(step.written <= (4 + 2 + 2 + 2) * kFrame, step.plan);
    }
  }

  TEST_CASE("a video ends in steps, and a voice in a run of its whole spec") {
    CHECK(steps_of(video("2, 0", "replicate", 16, 6), 2, 0).list.size() == 2);
    for (const char* mode : {"constant", "replicate"}) {
      const ir::Steps steps = steps_of(video("1, 1", mode, 128, 128), 2, 0);
      REQUIRE(steps.list.size() == 3);
      CHECK(steps.ends);
      const Work usual = work_of(steps.list[1].spec, kDirect), last = work_of(steps.list[2].spec, kDirect);
      CHECK_MESSAGE(last.multiplies == usual.multiplies, last.plan);
      CHECK_MESSAGE(last.written == usual.written, last.plan);
    }
    CHECK_FALSE(steps_of(voice(1, 54), 32, StreamOptions().least_saving).ends);
  }

  TEST_CASE("the steps of a video agree with the reference on the host") {
    for (const char* mode : {"constant", "replicate"})
      check_on_host(steps_of(video("1, 1", mode, 16, 6), 2, 0), "tma", mode);
  }

  TEST_CASE("an edge keeps the bound of its norm, from the first step on") {
    for (const auto& [dtype, words] :
         {std::pair{"float32", "tma operands=float16"}, {"bfloat16", "winograd=d outputs=4"}}) {
      const ir::Steps steps = steps_of(causal_layer(dtype, "silu, pad: {pad: [0, 0, 0, 0, 2, 0]}"), 4, 0);
      Tensors tensors = ir::random_tensors(steps.list[0].spec, ir::Value::Weight, {}, 1);
      for (float& value : tensors.at("n.weight").values) value *= 0x1p30F;
      for (const int index : {0, 1, 1}) {
        const ir::Spec& spec = steps.list[index].spec;
        const compiler::Plan plan = plan_for(spec, words);
        check_contains(describe(plan), "operands=float16");
        tensors.merge(ir::random_tensors(spec, ir::Value::Input, spec.dim_hints, 1));
        // This takes a pixel of the last frame to the bound.
        tensors.at("x").values.back() = 1e9;
        const Tensors outputs = run_plan_on_host(spec, plan, tensors);
        CHECK(compare(spec, outputs, ir::run_reference(spec, tensors)).passed());
        REQUIRE(spec.states.size() == 1);
        tensors.at(spec.values[spec.states[0].input].name) = outputs.at(spec.outputs[spec.states[0].output].name);
        tensors.erase("x");
      }
    }
  }

  TEST_CASE("an edge that may hold padding has no bound") {
    for (const char* padded :
         {"pad: {pad: [0, 0, 0, 0, 2, 0], value: 1e9}, silu", "pad: {pad: [0, 0, 0, 0, 2, 0]}, add: 9"}) {
      const ir::Spec usual = steps_of(causal_layer("bfloat16", padded), 4, 0).list[1].spec;
      CHECK(usual.states.size() == 1);
      CHECK_FALSE(usual.has_closed_state);
    }
  }

  TEST_CASE("stages, whose inputs have formulas as their sizes, agree with the reference on the host") {
    const ir::Spec whole = ir::read_spec(
        "{dims: {t: 45}, inputs: {x: [2, 4, t]}, ops: [conv: {out_channels: 4, kernel_size: 3, stride: 4}, "
        "instance_norm, conv_transpose: {out_channels: 4, kernel_size: 4, stride: 4}]}",
        "test");
    const std::vector<ir::Stage> stages = ir::find_stages(whole, std::array{0});
    CHECK(stages.size() == 3);
    for (const ir::Stage& stage : stages) check_on_host(stage.spec, "", 30, "a stage");
  }

  TEST_CASE("the steps of random networks agree with the reference on the host") {
    for (int seed = setting("UPFUSE_SEED", 1), end = seed + setting("UPFUSE_TRIALS", 3); seed < end; ++seed) {
      Draws draws(seed);
      const Spec spec = random_cuttable_spec(draws, draws.pick({"math: ieee\n", "dtype: float16\n"}));
      check_on_host(steps_of(internals(spec), draws.pick({1, 5, 32}), draws.pick({0.0, 3e3})), "", spec.yaml());
    }
  }
}

}  // namespace upfuse::test
