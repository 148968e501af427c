#include "runtime/execute/regions.h"

#include "ir/text.h"

namespace upfuse::runtime {

std::string Region::title() const { return name.empty() ? role : str(role, " ", quote(name)); }

void check_addresses(std::span<const Region> regions) {
  for (const Region& region : regions) {
    if (region.begin == 0) fail(region.title(), " is a null pointer");
    if (region.begin % region.alignment != 0) fail(region.title(), " is not aligned to ", region.alignment, " bytes");
    for (const Region* other = regions.data(); other != &region; ++other) {
      const bool overlap = region.begin < other->begin + other->bytes && other->begin < region.begin + region.bytes;
      if (overlap && (region.is_written || other->is_written)) fail(region.title(), " overlaps ", other->title());
    }
  }
}

void check_memory(std::span<const Region> regions, int device, CUstream stream) {
  for (const Region& region : regions) {
    const std::optional<Allocation> allocation = allocation_at(region.begin);
    // What a graph allocates has its address at the capture, and its memory only when the graph runs.
    if (!allocation && is_capturing(stream)) continue;
    if (!allocation) fail(region.title(), " is not in device memory");
    if (allocation->device.value_or(device) != device)
      fail(region.title(), " is on GPU ", *allocation->device, ", but the pipeline is on GPU ", device);
    const uintptr_t room = allocation->end - region.begin;
    // Memory that its owner maps piece by piece may go on in the next piece.
    if (room < region.bytes && (is_plain_allocation(region.begin) || !allocation_at(region.begin + region.bytes - 1)) &&
        !is_capturing(stream))
      fail(region.title(), " needs ", region.bytes, " bytes, but its allocation ends after ", room);
  }
}

}  // namespace upfuse::runtime
