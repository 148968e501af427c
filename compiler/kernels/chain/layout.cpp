#include <llvm/ADT/STLExtras.h>

#include "compiler/kernels/chain/schedule.h"

namespace upfuse::compiler {
namespace {

/// At least `rows`, and such that the `units` of a row lie in other banks than those of the rows that follow it.
int64_t skewed(int64_t rows, int64_t units) { return round_up(rows - 8 / units, 8) + 8 / units; }

}  // namespace

ChainLayout::ChainLayout(const Chain& chain, const ChainSchedule& s) {
  constexpr int64_t kLeastStageBytes = 8 << 10;
  int64_t margin = 0;
  for (const Load& load : chain.loads) margin = std::max(margin, load.stretch.span(2));
  box = s.pitch == 0 ? Triple{1, 1, s.rows()} : Triple{1, s.rows() / s.pitch, s.pitch - margin};
  // A tile starts with a transposed link's first phase.
  halo = {0, -chain.halo.first[1], round_up(-chain.halo.first[2], chain.phases())};
  for (size_t i = 1; i < 3; ++i) useful[i] = box[i] - halo[i] - chain.halo.last[i];
  useful[2] -= useful[2] % chain.phases();

  constants_at = round_up(8 * (1 + s.workers + 4 * kMostSlots + std::ssize(chain.fills) * (s.batches + 1)), 16);
  weights_at = constants_at;
  stage_bytes = kLeastStageBytes;
  for (const Link& link : chain.links) {
    weights_at += std::ssize(link.per_channel) * link.columns * 4;
    stage_bytes = std::max(stage_bytes, s.tap_bytes(link));
    weight_bytes += s.chunks(link) * volume(link.kernel) * s.tap_bytes(link);
  }
  weights_at = round_up(weights_at, 128);
  place_patches(chain, s);
  place_fills(chain, s);
}

void ChainLayout::place_patches(const Chain& chain, const ChainSchedule& s) {
  for (const Load& load : chain.loads) {
    const Link& reader = chain.links[load.first_reader];
    Patch patch{};
    patch.planes = load.stretch.span(0) + 1;
    patch.plane_rows = s.rows() / reader.phases + load.stretch.span(1) * s.pitch + load.stretch.span(2);
    patch.unit_rows = skewed(patch.planes * patch.plane_rows, s.chunk_units(reader));
    patch.sweeps = ceil_div(patch.planes * patch.plane_rows * s.chunk_units(reader), 32 * s.loader_warps());
    // A unit takes four registers, or one for each of its channels. Dear ops also have weights to keep.
    const int64_t room = std::min<int64_t>(s.loader_registers() - (load.cost > 4 ? 40 : 28), 32) - s.spared_registers;
    const int64_t most =
        std::max<int64_t>(1, room / load.tensors / (load.is_channels_last ? 4 : 16 / chain.element_bytes()));
    patch.batch = ceil_div(patch.sweeps, ceil_div(patch.sweeps, most));
    patch_bytes = std::max(patch_bytes, round_up(patch.unit_rows * s.chunk_units(reader) * 16, 128));
    patches.push_back(patch);
  }
}

// Taps of the outermost rows read beyond the tile. That is a margin which nothing writes, and which units share.
void ChainLayout::place_fills(const Chain& chain, const ChainSchedule& s) {
  struct Buffer {
    std::vector<size_t> fills;
    int64_t units = 0;
  };
  std::vector<Buffer> buffers;
  int64_t margin = 0;
  for (size_t i = 0; i < chain.fills.size(); ++i) {
    const Fill& fill = chain.fills[i];
    const Stretch& reads = fill.stretch;
    margin = std::max({margin, -reads.first[1] * s.pitch - reads.first[2], reads.last[1] * s.pitch + reads.last[2]});
    // With another vector, lanes would write where others did, and compute-sanitizer misses what orders them.
    auto buffer = llvm::find_if(buffers, [&](const Buffer& own) {
      const Fill& last = chain.fills[own.fills.back()];
      return last.last_reader < fill.writer && chain.links[last.writer].vector == chain.links[fill.writer].vector;
    });
    if (buffer == buffers.end()) buffer = buffers.emplace(buffer);
    buffer->fills.push_back(i);
    buffer->units = std::max(buffer->units, chain.links[fill.writer].columns * chain.element_bytes() / 16);
  }
  fill_rows = skewed(s.rows() + margin, 4);
  fill_bytes = round_up(margin, 8) * 16;
  places.resize(chain.fills.size());
  for (const Buffer& buffer : buffers) {
    size_t previous = buffer.fills.back();
    for (const size_t fill : buffer.fills) places[fill] = {fill_bytes, std::exchange(previous, fill)};
    fill_bytes += buffer.units * fill_rows * 16;
  }
}

}  // namespace upfuse::compiler
