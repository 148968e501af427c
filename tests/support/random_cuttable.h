#pragma once

#include "tests/support/draws.h"
#include "upfuse/spec.h"

namespace upfuse::test {

/// A small network that can be cut along its dims `n`, `t` and, if it has one, `h`. It resamples, pads and crops.
Spec random_cuttable_spec(Draws& draws, const std::string& settings);

}  // namespace upfuse::test
