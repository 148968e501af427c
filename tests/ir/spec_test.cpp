#include <doctest/doctest.h>

#include "ir/text.h"
#include "tests/support/checks.h"

namespace upfuse::test {
namespace {

/// The op is on line 4, from column 5.
std::string with_op(const std::string& op) {
  return str("inputs: {x: [2, 4, 6, 9]}\nparams: {p: [5]}\nops:\n  - ", op, "\n");
}

std::string refusal_of(const std::string& text) {
  return error_of([&] { Spec::from_string(text, "up.yaml"); });
}

}  // namespace

TEST_SUITE("spec_errors") {
  TEST_CASE("an error shows its place, the line, a caret and the nearest word") {
    const std::string expected =
        "up.yaml:4:5: error: unknown op 'sigmiod'; did you mean 'sigmoid'?\n  - sigmiod\n    ^";
    CHECK(refusal_of(with_op("sigmiod")) == expected);
    CHECK(refusal_of("\xEF\xBB\xBFinputs: {x: [2]}\r\n\r\nops:\r\n  - sigmiod\r\n") == expected);
  }

  TEST_CASE("each mistake is named at its place") {
    struct Mistake {
      std::string text, place, cause;
    };
    const std::vector<Mistake> mistakes{
        {with_op("max_pool: {kernel_size: 2, strides: 2}"), "4:32",
         "unknown key 'strides' for max_pool; did you mean 'stride'?"},
        {with_op("clamp: {min: 0, min: 1}"), "4:21", "duplicate key 'min'"},
        {with_op("clamp: {min: 0, MIN: 1}"), "4:21", "duplicate key 'min'"},
        {with_op("relu: {name: x}"), "4:18", "duplicate name 'x'"},
        {with_op("conv_transpose: {out_channels: 2}"), "4:5", "needs 'kernel_size'"},
        {with_op("clamp"), "4:5", "needs 'min' or 'max'"},
        {with_op("add: p"), "4:10", "[5] and [2, 4, 6, 9]"},
        {with_op("add: xx"), "4:10", "did you mean 'x'?"},
        {with_op("max_pool: [2, 2, 2]"), "4:15", "has 2 spatial axes"},
        {with_op("max_pool3d: 2"), "4:5", "needs an input of 5 axes"},
        {with_op("max_pool: 7"), "4:15", "leaves axis 2"},
        {with_op("max_pool: 1.5"), "4:15", "a whole number"},
        {with_op("max_pool: (2, 2)"), "4:15", "write a list as [2, 2]"},
        {with_op("softmax: 4"), "4:14", "out of range"},
        {with_op("sum: [1, -3]"), "4:14", "twice"},
        {with_op("conv: {in_channels: 3, out_channels: 2, kernel_size: 1}"), "4:25", "the input has 4 channels"},
        {with_op("mul:2"), "4:5", "a space after the colon"},
        {with_op("relu") + "outputs: [y]", "5:11", "'y'"},
        {with_op("relu") + "dtype: flaot16", "5:8", "did you mean 'float16'?"},
        {with_op("relu") + "version: 2", "5:10", "a newer one is needed"},
        {with_op("relu") + "dims: {batch: 2}", "5:8", "no input uses the dim 'batch'"},
        {"inputs: {x: [2, 0]}\nops: [relu]", "1:17", "at least 1"},
        {"inputs: {x: [2]}\nops: []", "2:6", "ops must hold"},
        {"inputs: {x: [2]}", "1:1", "needs 'ops'"},
        {"inputs: {x: [2}", "1:15", "invalid YAML"},
        {"", "1:1", "not nothing"},
    };
    for (const Mistake& mistake : mistakes) {
      const std::string message = refusal_of(mistake.text);
      check_contains(message, "up.yaml:" + mistake.place + ": error: ");
      check_contains(message, mistake.cause);
    }
  }
}

TEST_SUITE("spec_reading") {
  TEST_CASE("spelling and encoding do not change a spec") {
    const Spec plain = Spec::from_string(
        "{inputs: {x: [1, 2, 8]}, ops: [max_pool: {kernel_size: 2}, max_pool: {kernel_size: 2}, leaky_relu: 0.5]}");
    const Tensors tensors = random_data(plain);
    for (const char* text : {
             "\xEF\xBB\xBFinputs:\r\n  x: [1, 2, 8]\r\nops:\r\n  - max_pool: 2\r\n  - max_pool: [2]\r\n  - leaky_relu: "
             "5e-1\r\n",
             "{Inputs: {x: [1, 2, 8]}, DTYPE: Float32, ops: [MaxPool1d: {Kernel_Size: 2}, MAX_POOL: 2, LeakyReLU: "
             "0.5]}",
             "{inputs: {x: [1, 2, 8]}, ops: [&pool {max_pool: 2}, *pool, leaky_relu: {negative_slope: 0.5}]}",
             "{inputs: {x: [1, 2, 8]}, ops: [max_pool: &base {kernel_size: 2}, max_pool: {<<: *base, stride: 2}, "
             "leaky_relu: 0.5]}",
         }) {
      INFO(std::string(text));
      const Spec spec = Spec::from_string(text);
      CHECK(spec.describe() == plain.describe());
      CHECK(spec.run_on_cpu(tensors).at("output").values == plain.run_on_cpu(tensors).at("output").values);
    }
  }

  TEST_CASE("shapes are PyTorch's") {
    const std::vector<std::pair<std::string, std::string>> shapes{
        {"conv_transpose: {out_channels: 3, kernel_size: 3, stride: 2, padding: 1, output_padding: 1}",
         "[2, 3, 12, 18]"},
        {"conv_transpose: {out_channels: 6, groups: 2, kernel_size: [2, 3], stride: [3, 1], dilation: [1, 2]}",
         "[2, 6, 17, 13]"},
        {"conv: {out_channels: 5, kernel_size: 3, stride: 2, padding: 1}", "[2, 5, 3, 5]"},
        {"max_pool: 2", "[2, 4, 3, 4]"},
        {"avg_pool: {kernel_size: 2, ceil_mode: true}", "[2, 4, 3, 5]"},
        {"adaptive_avg_pool: [1, 4]", "[2, 4, 1, 4]"},
        {"sum: [1, -1]", "[2, 6]"},
        {"amax: {dim: 1, keepdim: true}", "[2, 1, 6, 9]"},
        {"slice: {dim: -1, start: -4, end: 100}", "[2, 4, 6, 4]"},
        {"pad: [1, 2, 0, 1]", "[2, 4, 7, 12]"},
        {"cat: {inputs: [x, x, x]}", "[2, 12, 6, 9]"},
    };
    for (const auto& entry : shapes) {
      CHECK_MESSAGE(bracketed(Spec::from_string(with_op(entry.first)).outputs()[0].shape) == entry.second, entry.first);
    }
  }

  TEST_CASE("weights have PyTorch's names and shapes") {
    const Spec spec = Spec::from_string(
        with_op("conv_transpose: {name: up, out_channels: 6, groups: 2, kernel_size: [2, 3]}\n  - prelu"));
    std::string listing;
    for (const TensorInfo& info : spec.weights()) listing += str(info.name, bracketed(info.shape), " ");
    CHECK(listing == "p[5] up.weight[4, 3, 2, 3] up.bias[6] 1.weight[1] ");
  }

  TEST_CASE("shapes follow the dims, which must leave no axis empty") {
    const Spec spec = Spec::from_string(
        "{dims: {length: 16}, inputs: {x: [1, 2, length]},"
        " ops: [conv_transpose: {out_channels: 1, kernel_size: 2, stride: 3}, max_pool: 4]}");
    CHECK(spec.outputs()[0].shape[2] == 11);
    CHECK(spec.outputs({{"length", 7}})[0].shape[2] == 5);
    check_contains(error_of([&] { static_cast<void>(spec.outputs({{"length", 1}})); }), "empty");
    check_contains(error_of([&] { static_cast<void>(spec.outputs({{"lenght", 4}})); }), "did you mean 'length'?");
  }
}

}  // namespace upfuse::test
