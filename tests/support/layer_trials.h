#pragma once

#include "tests/support/trials.h"

namespace upfuse::test {

/// Layers of decoders, for the tma engine and for rare schedules of the others. Each gets `schedules` random ones.
std::vector<Trial> layer_trials(int schedules);

}  // namespace upfuse::test
