#pragma once

#include <cstdint>
#include <functional>

namespace upfuse {

/// Calls `work(begin, end)` on pieces of [0, count), at least `grain` long, from all cores.
/// Rethrows the first exception once all pieces have ended.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work);

/// A grain at which cheap per-element work outweighs starting a thread.
constexpr int64_t kElementGrain = 1 << 16;

}  // namespace upfuse
