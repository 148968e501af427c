#include "tests/support/shared_suites.h"

#include <yaml-cpp/yaml.h>

#include <cmath>

#include "ir/spec/reader.h"
#include "ir/text.h"
#include "tests/support/checks.h"

namespace upfuse::test {
namespace {

constexpr double kRelativeBound = 1e-5, kAbsoluteBound = 1e-6;

bool is_close(float got, float wanted, double relative, double absolute) {
  if (!std::isfinite(wanted)) return got == wanted || (std::isnan(got) && std::isnan(wanted));
  return std::abs(static_cast<double>(got) - wanted) <= absolute + relative * std::abs(wanted);
}

Tensor tensor_of(const YAML::Node& nested) {
  if (!nested.IsSequence()) return {{}, {nested.as<float>()}};
  Tensor whole;
  for (const YAML::Node& item : nested) {
    const Tensor part = tensor_of(item);
    whole.shape = part.shape;
    whole.values.insert(whole.values.end(), part.values.begin(), part.values.end());
  }
  whole.shape.insert(whole.shape.begin(), static_cast<int64_t>(nested.size()));
  return whole;
}

void check_case(const YAML::Node& entry, const SpecRunner& run) {
  YAML::Node fields = YAML::Clone(entry["spec"]);
  fields["math"] = "ieee";
  const auto read = [&] { return ir::read_spec(YAML::Dump(fields), "case"); };
  if (entry["refuse"]) {
    // The first line only: the second quotes the spec, which holds most words.
    const std::string message = error_of(read);
    check_contains(message.substr(0, message.find('\n')), entry["refuse"].as<std::string>());
    return;
  }
  Tensors tensors;
  for (const auto& named : entry["tensors"]) tensors[named.first.as<std::string>()] = tensor_of(named.second);
  const Tensor got = run(read(), tensors).at("output");
  const Tensor wanted = tensor_of(entry["expect"]);
  REQUIRE(got.shape == wanted.shape);
  const auto relative = entry["rtol"].as<double>(kRelativeBound);
  const auto absolute = entry["atol"].as<double>(kAbsoluteBound);
  for (size_t i = 0; i < got.values.size(); ++i) {
    CHECK_MESSAGE(is_close(got.values[i], wanted.values[i], relative, absolute), "element ", i, " is ", got.values[i],
                  ", not ", wanted.values[i]);
  }
}

/// Every pair of some special values, then a fine grid around 0, then every magnitude that a float has.
Tensors operand_pairs() {
  std::vector<float> x;
  std::vector<float> a;
  const std::vector<float> specials{0.0F, -0.0F, 1, -1, 0.5F, 2, -3, 6, 20, 1e-40F, INFINITY, -INFINITY, NAN};
  for (const float first : specials) {
    x.insert(x.end(), specials.size(), first);
    a.insert(a.end(), specials.begin(), specials.end());
  }
  std::vector<float> sweep;
  for (int step = -2000; step <= 2000; ++step) sweep.push_back(static_cast<float>(step) * 0.0151F);
  for (int step = -37 * 16; step <= 37 * 16; ++step) {
    const auto magnitude = static_cast<float>(std::pow(10.0, step / 16.0));
    sweep.insert(sweep.end(), {magnitude, -magnitude});
  }
  for (size_t i = 0; i < sweep.size(); ++i) {
    x.push_back(sweep[i]);
    a.push_back(sweep[i * 7919 % sweep.size()]);
  }
  return {{"x", {{std::ssize(x)}, x}}, {"a", {{std::ssize(a)}, a}}};
}

struct Directed {
  std::vector<std::string> routes;
  /// The spec's keys other than `ops`, the arguments of a transposed convolution named `up`, and the ops after it.
  std::string keys, convolution, tail = {};
  std::vector<Ints> dims = {};
};

std::vector<Directed> directed_specs() {
  const std::vector<std::string> all{"wgmma", "mma", "fma", "cudnn"};
  const std::vector<std::string> both{"", "cudnn"};
  const std::string image = "inputs: {x: [2, 16, 7, 9]}";
  const std::string large = "inputs: {x: [2, 16, 15, 19]}";
  const std::string doubling = "out_channels: 24, kernel_size: 4, stride: 2, padding: 1";
  return {
      // Large kernels, gaps between taps, and depthwise.
      {both, "inputs: {x: [1, 8, 9]}", "out_channels: 2, kernel_size: 1024, stride: 256, padding: 384", "tanh"},
      {both, "inputs: {x: [1, 4, 3, 3]}", "out_channels: 3, kernel_size: 64, stride: 32, padding: 16"},
      {all, image, "out_channels: 8, kernel_size: [2, 1], stride: [3, 4], output_padding: [2, 1]", "sigmoid"},
      {both, image, "out_channels: 16, groups: 16, kernel_size: 4, stride: 2, padding: 1", "relu"},
      // Axes of one pixel, with padding on both sides.
      {all, "inputs: {x: [2, 3, 7, 1]}", "out_channels: 8, kernel_size: 3, padding: 1"},
      {all, "layout: channels_last, inputs: {x: [2, 8, 1, 5, 1]}", "out_channels: 8, kernel_size: 3, padding: 1"},
      // cuDNN cannot be given stride and dilation together.
      {both, "dtype: float16, inputs: {x: [2, 32, 1, 2]}",
       "out_channels: 17, kernel_size: [5, 1], stride: [4, 3], padding: [3, 0], dilation: 3, output_padding: 2"},
      {both, "dtype: bfloat16, inputs: {x: [3, 8, 5, 15]}",
       "out_channels: 8, kernel_size: [2, 5], stride: [4, 3], padding: [0, 2], dilation: 2, output_padding: [2, 0]"},
      {both, "dtype: float16, inputs: {x: [1, 8, 9, 31]}",
       "out_channels: 17, kernel_size: [2, 1], stride: [4, 3], padding: [0, 3], dilation: [1, 3]"},
      // Two taps to an instruction.
      {{"wgmma rows=exact", "mma"},
       "inputs: {x: [2, 3, 7, 10]}",
       "out_channels: 16, kernel_size: [5, 3], stride: 2, padding: 1, output_padding: 1"},
      // Pixels loaded in pairs.
      {{"wgmma pixels=2", "mma pixels=2"}, "dtype: bfloat16, inputs: {x: [2, 24, 7, 10]}", doubling},
      // Weights larger than shared memory, even for the narrowest tile of channels.
      {{"wgmma", "mma"}, "inputs: {x: [1, 1024, 3, 4]}", "out_channels: 16, kernel_size: 4, stride: 2, padding: 1"},
      // The longest rings, whose barriers fill their part of shared memory.
      {{"wgmma workers=3x4 weights=bulk chunk=2 keep=0 channels=8"}, "inputs: {x: [2, 256, 3, 4]}", doubling},
      // Rows over channels.
      {all, image, doubling, "softmax: 1"},
      {all, image, doubling, "logsumexp: {dim: 1, keepdim: true}, hardswish"},
      {all, "dtype: float16, layout: channels_last, " + image, doubling, "layer_norm: 1, gelu"},
      {both, image, doubling, "amin: {dim: 1, keepdim: true}, sum: {dim: 2, keepdim: true}"},
      // Pools.
      {all, image, doubling, "leaky_relu: 0.2, max_pool: 2"},
      {both, "inputs: {x: [2, 3, 4, 5, 6]}", "out_channels: 16, kernel_size: 3, stride: 2, padding: 1",
       "mul: 0.5, avg_pool: 2"},
      {both, image, doubling, "max_pool: {kernel_size: 3, stride: 2, padding: 1}"},
      // Second inputs, reused values and several outputs.
      {all, "inputs: {x: [2, 16, 7, 9], skip: [2, 24, 14, 18], gate: [2, 1, 14, 1]}", doubling,
       "add: skip, mul: gate, tanh, mul: up, add: up"},
      {both, "dtype: bfloat16, outputs: [up, active, pooled], " + image, doubling,
       "relu: {name: active}, avg_pool: {name: pooled, kernel_size: 2}"},
      // Long rows.
      {both, "inputs: {x: [2, 4, 5000]}", "out_channels: 2, kernel_size: 4, stride: 2", "softmax: 2"},
      {both, "inputs: {x: [2, 4, 40, 41]}", "out_channels: 4, kernel_size: 2, stride: 2", "group_norm: 2, silu"},
      // Statistics over all pixels.
      {all, large, doubling, "max_pool: 2, hardtanh, mean: [2, 3]"},
      {all, large, doubling, "amin: {dim: 1, keepdim: true}, amax: [2, 3]"},
      {all, large, doubling, "add: 1000, group_norm: 3, silu"},
      {all, "inputs: {x: [3, 8, 5, 11, 13]}", "out_channels: 20, kernel_size: 3, stride: 2, padding: 1",
       "batch_norm: {name: norm, training: true}, mean: {name: mean, dim: [2, 3, 4], keepdim: true}, "
       "sub: {input: norm, other: mean}"},
      {all, "inputs: {x: [2, 8, 47, 50]}", "out_channels: 8, kernel_size: 2, stride: 2", "relu, softmax: [2, 3]"},
      // Along a row.
      {all, "inputs: {x: [2, 8, 3, 4, 32]}",
       "out_channels: 16, kernel_size: 3, stride: 2, padding: 1, output_padding: 1", "layer_norm, avg_pool: 2, gelu"},
      {all, "outputs: [peak, shares], inputs: {x: [2, 16, 5, 13]}", doubling,
       "softmax: {name: shares, dim: 3}, amax: {name: peak, input: up, dim: 3, keepdim: true}"},
      // Crops and concatenations.
      {all, image, doubling, "tanh, slice: {dim: 3, start: 3, end: -4}, slice: {dim: 1, start: 5, end: -2}"},
      {all, "inputs: {x: [2, 16, 7, 9], skip: [2, 5, 14, 18]}", doubling, "cat: {inputs: [skip, up, skip]}"},
      {all, "dtype: float16, layout: channels_last, inputs: {x: [2, 16, 7, 9], skip: [2, 12, 14, 18]}", doubling,
       "relu: {name: active}, cat: {inputs: [skip, active, up]}"},
      {all, "layout: channels_last, inputs: {x: [2, 16, 7, 9], skip: [2, 8, 14, 18]}", doubling,
       "cat: {inputs: [skip, up]}, conv: {out_channels: 8, kernel_size: 3, padding: 1}"},
      // One plan at several sizes.
      {all,
       "dims: {batch: 2, length: 5000}, inputs: {x: [batch, 8, length]}",
       doubling,
       "slice: {dim: 2, start: 3, end: -5}, instance_norm",
       {{2, 5000}, {1, 9}, {3, 301}}},
      {all,
       "dims: {batch: 2, length: 64}, inputs: {x: [batch, 16, length]}",
       doubling,
       "mish",
       {{2, 64}, {1, 1}, {3, 37}, {1, 300}}},
      {both,
       "dims: {height: 8, width: 8}, inputs: {x: [1, 8, height, width]}",
       doubling,
       "max_pool: 2, instance_norm",
       {{8, 8}, {3, 5}, {13, 21}}},
  };
}

}  // namespace

void check_cases(const SpecRunner& run) {
  const YAML::Node cases = YAML::Load(read_text(source_path("tests/data/cases.yaml")));
  REQUIRE(cases.size() > 0);
  for (const auto& named : cases) {
    INFO("case ", named.first.as<std::string>());
    check_case(named.second, run);
  }
}

std::vector<Trial> directed_trials(const compiler::Target& target) {
  std::vector<Trial> trials;
  for (const Directed& directed : directed_specs()) {
    const std::string spec = str("{", directed.keys, ", ops: [conv_transpose: {name: up, ", directed.convolution, "}",
                                 directed.tail.empty() ? "" : ", ", directed.tail, "]}\n");
    for (const std::string& route : directed.routes) {
      if (!route.starts_with("wgmma") || target.has_wgmma()) trials.push_back({spec, route, 0, directed.dims});
    }
  }
  return trials;
}

void check_function_accuracy(const PlanRunner& run, const compiler::Target& target) {
  const Tensors tensors = operand_pairs();
  const std::vector<float>& x = tensors.at("x").values;
  const std::vector<float>& second = tensors.at("a").values;
  for (const ir::Function& function : ir::functions()) {
    // The op is swapped in after reading, since internal functions have no word in the format.
    ir::Spec spec =
        ir::read_spec(str("{inputs: {x: [", x.size(), "], a: [", x.size(), "]}, ops: [add: a]}"), "accuracy");
    auto& op = std::get<ir::PointwiseOp>(spec.ops[0].detail);
    op.function = &function;
    const bool binary = function.use == ir::Function::Binary;
    if (!binary) op.others.clear();
    std::vector<float> parameters;
    for (const ir::Function::Parameter& parameter : function.parameters) {
      op.others.emplace_back(parameters.emplace_back(static_cast<float>(parameter.fallback)));
    }
    parameters.resize(2);

    const std::vector<float> got = run(spec, plan_for(spec, "", target), tensors).at("output").values;
    std::vector<std::string> misses;
    for (size_t i = 0; i < x.size() && misses.size() < 5; ++i) {
      const float a = binary ? second[i] : parameters[0];
      const auto wanted = static_cast<float>(function.evaluate(x[i], a, parameters[1]));
      if (is_close(got[i], wanted, kRelativeBound, kAbsoluteBound)) continue;
      misses.push_back(str(function.name, "(", exact_text(x[i]), ", ", exact_text(a), ") is ", exact_text(got[i]),
                           ", not ", exact_text(wanted)));
    }
    CHECK_MESSAGE(misses.empty(), join(misses, "\n"));
  }
}

}  // namespace upfuse::test
