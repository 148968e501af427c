#pragma once

#include "tests/support/trials.h"

namespace upfuse::test {

/// Layers of channels-last decoders, for the engine that the copy engine feeds. Each gets `schedules` random ones.
std::vector<Trial> layer_trials(int schedules);

}  // namespace upfuse::test
