#pragma once

// In a kernel with feeders, shared memory starts with the barriers of its rings, and then these. The compiler, which
// lays out the rest, reads this file too.

namespace upfuse {

constexpr int kStagingBarriersAt = 768, kZeroAt = 896, kResidentBarrierAt = 904, kTurnBarriersAt = 912,
              kBarrierBytes = 1024;

}  // namespace upfuse
