#include <doctest/doctest.h>

#include "tests/support/piece_trials.h"
#include "tests/support/trials.h"

namespace upfuse::test {

TEST_SUITE("gpu_pieces") {
  TEST_CASE("random networks in random pieces agree with the reference's whole run") {
    check_random_pieces(setting("UPFUSE_SEED", 1001), setting("UPFUSE_TRIALS", 100), /*is_on_gpu=*/true);
  }
}

}  // namespace upfuse::test
