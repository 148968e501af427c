#include <doctest/doctest.h>

#include <cmath>

#include "ir/graph/graph.h"
#include "ir/reference/agreement.h"
#include "ir/reference/reference.h"
#include "ir/storage.h"
#include "tests/support/shared_suites.h"

namespace upfuse::test {

TEST_SUITE("storage") {
  TEST_CASE("narrow types round to nearest, ties to even") {
    struct Rounding {
      DType dtype;
      float from, to;
    };
    const std::vector<Rounding> roundings{
        {DType::Float16, 2049, 2048},         {DType::Float16, 2051, 2052},
        {DType::Float16, -2049.01F, -2050},   {DType::Float16, 65519, 65504},
        {DType::Float16, 65520, INFINITY},    {DType::Float16, -1e9F, -INFINITY},
        {DType::Float16, 0x1p-25F, 0},        {DType::Float16, 0x1.1p-25F, 0x1p-24F},
        {DType::Float16, 0x3p-25F, 0x1p-23F}, {DType::BFloat16, 257, 256},
        {DType::BFloat16, 259, 260},          {DType::BFloat16, 257.01F, 258},
        {DType::BFloat16, 3.4e38F, INFINITY},
    };
    for (const Rounding& rounding : roundings)
      CHECK_MESSAGE(round_to(rounding.dtype, rounding.from) == rounding.to, rounding.from);
  }

  TEST_CASE("every 16-bit pattern survives a load and a store") {
    for (const DType dtype : {DType::Float16, DType::BFloat16}) {
      int changed = 0;
      for (uint32_t pattern = 0; pattern <= UINT16_MAX; ++pattern) {
        const auto bits = static_cast<uint16_t>(pattern);
        const float value = load_element(&bits, 0, dtype);
        uint16_t stored = 0;
        store_element(&stored, 0, dtype, value);
        if (std::isnan(value) ? !std::isnan(load_element(&stored, 0, dtype)) : stored != bits) ++changed;
      }
      CHECK(changed == 0);
    }
  }

  TEST_CASE("channels_last puts the channels side by side") {
    const Tensor tensor{{1, 2, 3}, {1, 2, 3, 4, 5, 6}};
    const TensorInfo info{"t", tensor.shape, DType::Float32, Layout::ChannelsLast};
    std::vector<float> memory(6);
    encode(tensor, info, memory.data());
    CHECK(memory == std::vector<float>{1, 4, 2, 5, 3, 6});
    CHECK(decode(memory.data(), info).values == tensor.values);
  }
}

TEST_SUITE("graph") {
  TEST_CASE("equal nodes are one node") {
    ir::Graph graph;
    const ir::NodeId x = graph.add({ir::Argument{0, false}, {}, {2, 3}});
    const ir::NodeId doubled = graph.apply("mul", {x, graph.constant(2)});
    CHECK(graph.apply("mul", {x, graph.constant(2)}) == doubled);
    CHECK(graph.apply("mul", {x, graph.constant(std::nextafter(2.0F, 3.0F))}) != doubled);
  }

  TEST_CASE("the verifier refuses a malformed graph") {
    ir::Graph sound;
    const ir::NodeId x = sound.add({ir::Argument{0, false}, {}, {2, 3}});
    sound.outputs = {sound.apply("relu", {x})};
    CHECK_NOTHROW(verify(sound));

    const ir::Pointwise add{&ir::function_named("add")};
    const std::vector<ir::Node> malformed{
        {add, {x}, {2, 3}},
        {add, {x, x}, {2, 4}},
        {ir::Reduce{ir::Reducer::Sum, {1}}, {x}, {2, 3}},
        {ir::Reduce{ir::Reducer::Sum, {2}}, {x}, {2, 3}},
        {ir::Concat{1}, {x, x}, {2, 5}},
        {ir::Reindex{{{0}}}, {x}, {2, 3}},
    };
    for (const ir::Node& node : malformed) {
      INFO(describe(node));
      ir::Graph graph = sound;
      graph.add(node);
      CHECK_THROWS_AS(verify(graph), std::logic_error);
    }
    sound.outputs = {sound.size()};
    CHECK_THROWS_AS(verify(sound), std::logic_error);
  }
}

TEST_SUITE("reference") {
  TEST_CASE("the CPU reference gives PyTorch's results") { check_cases(ir::run_reference); }

  TEST_CASE("agreement is not fooled by a large mean or by NaN") {
    using Floats = std::vector<float>;
    CHECK(ir::relative_error(Floats{1, NAN, INFINITY}, Floats{1, NAN, INFINITY}) == 0);
    CHECK(std::isinf(ir::relative_error(Floats{1, NAN}, Floats{1, 2})));
    CHECK(std::isinf(ir::relative_error(Floats{1}, Floats{1, 2})));
    CHECK(ir::relative_error(Floats{10, 10}, Floats{9, 11}) > 0.5);
  }
}

}  // namespace upfuse::test
