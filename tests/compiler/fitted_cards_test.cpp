#include <doctest/doctest.h>
#include <llvm/ADT/StringExtras.h>

#include "ir/spec/reader.h"
#include "ir/text.h"
#include "tests/support/checks.h"
#include "tests/support/files.h"
#include "tests/support/trials.h"

namespace upfuse::test {
namespace {

/// From the first line of a card's timings.
compiler::Target target_of(llvm::StringRef timings) {
  llvm::SmallVector<llvm::StringRef> fields;
  timings.split('\n').first.split(fields, '\t');
  compiler::Target target = compiler::Target::named(fields[1].str());
  target.multiprocessors = std::stoi(fields[2].str());
  target.memory_bytes_per_second = std::stod(fields[4].str());
  return target;
}

}  // namespace

TEST_SUITE("fitted_cards") {
  TEST_CASE("on each fitted card, a core pipeline gets a schedule that has been timed there") {
    const std::string layers = read_text(source_path("tools/bench/fit/layers.jsonl"));
    int count = 0;
    for (const char* card : {"h100", "h200"}) {
      const std::string timings = read_text(source_path(str("tools/bench/fit/", card, ".tsv")));
      int line = -1;
      for (const llvm::StringRef layer : llvm::split(layers, '\n')) {
        ++line;
        if (!layer.contains("specs/core/")) continue;
        ++count;
        const compiler::Plan plan = plan_for(ir::read_spec(layer.str(), "layer"), "", target_of(timings));
        const std::string key = str("\n", line, "\tconv\t", plan.steps.at(0).schedule, "\t");
        CHECK_MESSAGE(contains(timings, key),
                      str("run tools/bench/fit/fit.py for the ", card, ", which has not timed", key));
      }
    }
    CHECK(count == 10);
  }

  TEST_CASE("no estimate beats a card's tensor cores or its DRAM") {
    const auto seconds = [](const std::string& layer, const compiler::Target& target) {
      const std::string text =
          str("{dtype: float16, layout: channels_last, inputs: {x: [4, 512, 128, 128]}, ops: [conv: {", layer, "}]}");
      double sum = 0;
      for (const compiler::Step& step : plan_for(ir::read_spec(text, "layer"), "", target).steps) sum += step.seconds;
      return sum;
    };
    constexpr double kInputs = 4 * 512 * 128 * 128;
    for (const int architecture : {80, 89, 90, 120}) {
      CAPTURE(architecture);
      const compiler::Target card = compiler::Target::typical(architecture);
      const double multiplies_per_second = 2 * card.tensor_rate * card.multiprocessors * card.cycles_per_second;
      CHECK(seconds("out_channels: 512, kernel_size: 5, padding: 2", card) >
            kInputs * 512 * 25 / multiplies_per_second);
      // F(2,3) leaves six of its nine multiplies.
      CHECK(seconds("out_channels: 512, kernel_size: 3, padding: 1", card) > kInputs * 512 * 6 / multiplies_per_second);
      CHECK(seconds("out_channels: 8, kernel_size: 1", card) > 2 * kInputs * 0.9 / card.memory_bytes_per_second);
    }
  }
}

}  // namespace upfuse::test
