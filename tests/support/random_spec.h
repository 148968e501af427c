#pragma once

#include <cstdint>
#include <string>

namespace upfuse::test {

/// A small valid spec with a random geometry, dtype, layout and chain of ops. The same for a seed everywhere.
std::string random_spec(uint64_t seed);

}  // namespace upfuse::test
