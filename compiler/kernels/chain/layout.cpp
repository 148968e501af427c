#include <llvm/ADT/STLExtras.h>

#include "compiler/kernels/chain/schedule.h"

namespace upfuse::compiler {
namespace {

/// At least `rows`, and such that the `units` of a row lie in other banks than those of the rows that follow it.
int64_t skewed(int64_t rows, int64_t units) { return round_up(rows - 8 / units, 8) + 8 / units; }

}  // namespace

ChainLayout::ChainLayout(const Chain& chain, const ChainSchedule& s) {
  int64_t margin = 0;
  for (const Load& load : chain.loads) margin = std::max(margin, load.stretch.span(2));
  box = s.pitch == 0 ? Triple{1, 1, s.rows()} : Triple{1, s.rows() / s.pitch, s.pitch - margin};
  // A tile starts with a transposed layer's first phase.
  halo = {0, -chain.halo.first[1], round_up(-chain.halo.first[2], chain.phases())};
  for (size_t i = 1; i < 3; ++i) useful[i] = box[i] - halo[i] - chain.halo.last[i];
  useful[2] -= useful[2] % chain.phases();

  // Most cards without wgmma have less than half the shared memory, and multiply more slowly.
  stage_bytes = s.uses_wgmma ? 8 << 10 : 4 << 10;
  for (const Layer& layer : chain.layers) {
    stage_bytes = std::max(stage_bytes, s.tap_bytes(layer));
    weight_bytes += s.chunks(layer) * volume(layer.kernel) * s.tap_bytes(layer);
  }
  place_patches(chain, s);
  place_intermediates(chain, s);
}

SharedMemory ChainLayout::memory(const ChainSchedule& s) const {
  const int64_t count = std::ssize(s.chain->intermediates), arrivals = s.consumers * s.consumer_arrivals();
  int64_t per_channel = 0;
  for (const Layer& layer : s.chain->layers) per_channel += std::ssize(layer.per_channel) * layer.columns * 4;
  SharedMemory all = s.first_memory();
  all.add("per_channel_at", per_channel);
  s.weights.place(all, s, s.consumers, s.weights.streams() ? 1 : std::ssize(s.chain->layers));
  all.add_ring("patch_ring", {s.patch_slots, patch_bytes, s.arrivals_of(s.loader_warps()), arrivals});
  all.add("intermediates_at", intermediate_bytes);
  all.add_barriers("filled_at", count * s.batches, arrivals);
  all.add_barriers("freed_at", count, arrivals);
  return all;
}

void ChainLayout::place_patches(const Chain& chain, const ChainSchedule& s) {
  for (const Load& load : chain.loads) {
    const Layer& reader = chain.layers[load.first_reader];
    Patch patch{};
    patch.planes = load.stretch.span(0) + 1;
    patch.plane_rows = s.rows() / reader.phases + load.stretch.span(1) * s.pitch + load.stretch.span(2);
    patch.unit_rows = skewed(patch.planes * patch.plane_rows, s.chunk_units(reader));
    patch.sweeps = ceil_div(patch.planes * patch.plane_rows * s.chunk_units(reader), 32 * s.loader_warps());
    // A unit takes four registers, or one for each of its channels. Dear ops also have weights to keep.
    const int64_t room = std::min<int64_t>(s.producer_registers - (load.cost > 4 ? 40 : 28), 32) - s.spared_registers;
    const int64_t most =
        std::max<int64_t>(1, room / load.tensors / (load.is_channels_last ? 4 : 16 / chain.element_bytes()));
    patch.batch = ceil_div(patch.sweeps, ceil_div(patch.sweeps, most));
    patch_bytes = std::max(patch_bytes, round_up(patch.unit_rows * s.chunk_units(reader) * 16, 128));
    patches.push_back(patch);
  }
}

// Taps of the outermost rows read beyond the tile. That is a margin which nothing writes, and which units share.
void ChainLayout::place_intermediates(const Chain& chain, const ChainSchedule& s) {
  struct Buffer {
    std::vector<size_t> intermediates;
    int64_t units = 0;
  };
  std::vector<Buffer> buffers;
  int64_t margin = 0;
  for (size_t i = 0; i < chain.intermediates.size(); ++i) {
    const Intermediate& intermediate = chain.intermediates[i];
    const Stretch& reads = intermediate.stretch;
    margin = std::max({margin, -reads.first[1] * s.pitch - reads.first[2], reads.last[1] * s.pitch + reads.last[2]});
    // With another vector, lanes would write where others did, and compute-sanitizer misses what orders them.
    auto buffer = llvm::find_if(buffers, [&](const Buffer& own) {
      const Intermediate& last = chain.intermediates[own.intermediates.back()];
      return last.last_reader < intermediate.writer &&
             chain.layers[last.writer].vector == chain.layers[intermediate.writer].vector;
    });
    if (buffer == buffers.end()) buffer = buffers.emplace(buffer);
    buffer->intermediates.push_back(i);
    buffer->units = std::max(buffer->units, chain.layers[intermediate.writer].columns * chain.element_bytes() / 16);
  }
  intermediate_rows = skewed(s.rows() + margin, 4);
  intermediate_bytes = round_up(margin, 8) * 16;
  places.resize(chain.intermediates.size());
  for (const Buffer& buffer : buffers) {
    size_t previous = buffer.intermediates.back();
    for (const size_t intermediate : buffer.intermediates)
      places[intermediate] = {intermediate_bytes, std::exchange(previous, intermediate)};
    intermediate_bytes += buffer.units * intermediate_rows * 16;
  }
}

}  // namespace upfuse::compiler
