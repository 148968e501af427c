#pragma once

#include <cstdint>

namespace upfuse::test {

/// Runs random networks as streams, in tiles and on unequal lengths, and compares each with the reference's whole run.
/// On a GPU the tensors lie on the host or on the device, by chance.
void check_random_pieces(uint64_t first_seed, int count, bool is_on_gpu);

}  // namespace upfuse::test
