#include <doctest/doctest.h>

#include "tests/host/plan_runner.h"
#include "tests/support/trials.h"

namespace upfuse::test {

TEST_SUITE("random_kernels") {
  TEST_CASE("results that are zero but for rounding agree") {
    const Trial trial{"{inputs: {x: [2, 4, 40]}, ops: [instance_norm, mean: 2]}"};
    CHECK(check_trials({trial}, run_plan_on_host) == 1);
  }

  // UPFUSE_SEED moves the window, to search further than CI does.
  TEST_CASE("random specs and schedules agree with the reference on the host") {
    constexpr int kCount = 100;
    const auto trials = random_trials(setting("UPFUSE_SEED", 1), kCount,
                                      {"wgmma", "fma", "tma", "wgmma", "mma", "tma", "cudnn"}, false);
    CHECK(check_trials(trials, run_plan_on_host) > kCount * 3 / 4);
  }
}

}  // namespace upfuse::test
