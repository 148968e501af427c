#include <doctest/doctest.h>

#include <cstdlib>

#include "tests/gpu/runner.h"

namespace upfuse::test {

TEST_SUITE("gpu_random_kernels") {
  // UPFUSE_TRIALS shortens it, as for compute-sanitizer.
  TEST_CASE("random specs agree with the reference by every route that serves them") {
    const char* given = std::getenv("UPFUSE_TRIALS");
    const int count = given != nullptr ? std::stoi(given) : 300;
    const int ran =
        check_trials(random_trials(1001, count, {"wgmma", "mma", "fma", "cudnn"}, true), run_plan_on_gpu, small_gpu());
    MESSAGE(ran, " runs of ", count, " specs");
    CHECK(ran >= 2 * count);
  }
}

}  // namespace upfuse::test
