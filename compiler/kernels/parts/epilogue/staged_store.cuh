#pragma once

// Stores a tile to a contiguous (NCHW) tensor by way of shared memory, a few channels at a time.
//
// In a channel's plane, the pixels of a tile form a few runs. Each is staged at the same place within 16 bytes as it
// has in the output, so that all but its edges leave as aligned vectors, whatever the tensor's width.

#include "tile_job.cuh"

namespace upfuse {

/// Pixels [begin, begin + length) of a plane, kept from `slot` on in a channel's staging row.
struct Run {
  int begin, length, slot;
};

/// The runs that a job makes in one round: all row phases of its cells if it has them all, and otherwise one.
template <class K, class L>
struct Round {
  static constexpr Int3 kCell = K::cell / L::pool, kOrigin = K::origin / L::pool;
  static constexpr int kCells = Tiling<K>::kCells;
  static constexpr int kLines = K::job_phases.h == K::cell.h ? kCell.h : 1;
  static constexpr bool kRowsJoin = kLines == kCell.h;

  Int3 size;
  int row_phase;
  /// The tile's first and last row of cells, and the pixel columns at which it starts and ends in them.
  int top, bottom, left, right;

  UPFUSE_INLINE Round(const Job<K>& job, int phase)
      : size(job.template size<L>()), row_phase(job.first_phase.h / L::pool.h + phase) {
    const u32 pitch = job.k.pitch(), first_cell = u32(job.tile % (job.k.plane_cells() / kCells)) * kCells;
    top = first_cell / pitch;
    bottom = (first_cell + kCells - 1) / pitch;
    left = clip(int(first_cell - top * pitch) * kCell.w + kOrigin.w, 0, size.w);
    right = clip(int(first_cell + kCells - bottom * pitch) * kCell.w + kOrigin.w, 0, size.w);
  }

  /// When rows join, whole rows of cells make one run, and the lines of a cut row make one each.
  UPFUSE_INLINE int run_of(int row, int line) const {
    if constexpr (!kRowsJoin) return row - top;
    if (row == top && left > 0) return line;
    return kLines - 1 + (row == bottom && right < size.w ? line : 0);
  }

  UPFUSE_INLINE Run run(int index) const {
    int first_row = top + index, last_row = first_row, first_line = 0, last_line = 0;
    bool exists = first_row <= bottom;
    if constexpr (kRowsJoin) {
      const bool cut_top = left > 0, cut_bottom = right < size.w && !(cut_top && top == bottom);
      const int middle = kLines - 1;
      exists = index < middle ? cut_top : index == middle || cut_bottom;
      first_row = index > middle ? bottom : top;
      last_row = index < middle ? top : bottom;
      first_line = index > middle ? index - middle : cut_top ? index : 0;
      last_line = index != middle ? first_line : cut_bottom ? 0 : middle;
    }
    const int begin = clip(line_start(first_row, first_line) + (first_row == top ? left : 0), 0, size.h * size.w);
    const int end = clip(line_start(last_row, last_line) + (last_row == bottom ? right : size.w), 0, size.h * size.w);
    return {begin, exists ? larger(end - begin, 0) : 0, 0};
  }

 private:
  UPFUSE_INLINE int line_start(int row, int line) const {
    return (row * kCell.h + kOrigin.h + row_phase + line) * size.w;
  }
};

/// `S` gives the staging's layout: `channels` at a time, in rows of `row_length` elements that hold up to `runs` runs.
/// Channels that lie `period` apart are aligned alike, and with `aligned` all runs start and end on 16 bytes.
/// A buffer's values are computed before the wait for it, and with `K::paces_stores` not before the wait for the last.
template <class K, class L, class D, class S, class T>
class StagedStore {
 public:
  UPFUSE_INLINE StagedStore(const Job<K>& job, T* output) : job_(job), output_(output) {}

  /// By the consumer. It also copies the buffers out, unless it has `K::store_warps` warps for that.
  template <class Value>
  UPFUSE_INLINE void store(const Value& value) {
    for_each_round([&](const R& round, const Runs& runs, int first_phase)
                       UPFUSE_INLINED { store_round(round, runs, first_phase, value); });
  }

  /// By those warps.
  UPFUSE_INLINE void copy() {
    for_each_round([&](const R&, const Runs& runs, int) UPFUSE_INLINED {
      Copies copies[kAlignments];
      plan_copies(runs, copies);
      auto& buffers = job_.consumer.staging;
#pragma unroll 1
      for (int first = 0; first < kChannels; first += S::channels, buffers.advance()) {
        buffers.wait_filled();
        copy_out(copies, first);
        barrier_arrive(buffers.freed(), true);
      }
    });
  }

 private:
  using R = Round<K, L>;
  using Runs = Run[S::runs];
  static constexpr int kStoreWarps = K::store_warps > 0 ? K::store_warps : K::warps;
  static constexpr Int3 kPhases = K::job_phases / L::pool;
  static constexpr int kSize = sizeof(T), kVector = 16 / kSize;
  static constexpr int kChannels = smaller(K::tile_channels, Tiling<K>::kChannelSpan);
  static constexpr int kColumns = S::channels / K::lanes;
  static constexpr int kRowBytes = S::row_length * kSize;
  static constexpr int kWidth = S::aligned ? smaller(L::vector, kVector) : 1;
  /// A warp copies every `kStoreWarps`th channel. That many of them differ in alignment.
  static constexpr int kAlignments = larger(S::period / kStoreWarps, 1);
  /// A lane copies one vector of each strip of a row, and one element of each strip of edges.
  static constexpr int kStrips = S::strips, kEdgeStrips = S::edge_strips;

  /// A cell's pixels in one channel and one row of the output. A thread has `kBufferLines` of them for each buffer.
  struct Line {
    int column, row, line;
  };
  static constexpr int kBufferLines = kColumns * K::thread_cells * R::kLines;
  using Lines = float[kBufferLines][kPhases.w];

  /// What a lane copies from each channel of one alignment, as places in the plane; negative for nothing.
  struct Copies {
    int vectors[kStrips];
    int edges[kEdgeStrips + 1], edge_slots[kEdgeStrips + 1];
  };

  UPFUSE_INLINE u32 store_warp() const { return K::store_warps > 0 ? job_.consumer.warp : job_.thread / 32; }

  /// Where in 16 bytes the pixel `begin` of the job's `channel`th channel lies.
  UPFUSE_INLINE int skew(u32 channel, int begin) const {
    return S::aligned ? 0 : (u32(plane_) + begin + channel % S::period * u32(channel_pixels_)) % kVector;
  }

  /// The lanes of a cell write neighbouring rows, which lie in different banks.
  static UPFUSE_INLINE int row_of(u32 channel) {
    constexpr int kRun = K::channel_run;
    return (channel / (kRun * K::lanes) * kRun + channel % kRun) * K::lanes + channel / kRun % K::lanes;
  }

  template <class Body>
  UPFUSE_INLINE void for_each_round(const Body& body) {
    constexpr int kRounds = kPhases.d * kPhases.h / R::kLines;
#pragma unroll
    for (int index = 0; index < kRounds; ++index) {
      const int first_phase = index * R::kLines * kPhases.w;
      const R round(job_, index * R::kLines % kPhases.h);
      const Int3 size = round.size;
      const int depth = job_.template pixel<L>(0, first_phase).d;
      if (!within(depth, size.d)) continue;
      channel_pixels_ = i64(size.d) * size.h * size.w;
      plane_ = (i64(job_.cells[0].n) * D::channels + D::first + job_.first_channel) * channel_pixels_ +
               i64(depth) * size.h * size.w;
      Runs runs;
#pragma unroll
      for (int i = 0, slot = 0; i < S::runs; ++i) {
        runs[i] = round.run(i);
        runs[i].slot = slot;
        slot += runs[i].length == 0 ? 0 : (runs[i].length + (S::aligned ? 0 : 2 * kVector - 2)) & -kVector;
      }
      body(round, runs, first_phase);
    }
  }

  template <class Value>
  UPFUSE_INLINE void store_round(const R& round, const Runs& runs, int first_phase, const Value& value) {
    int begins[K::thread_cells][R::kLines], places[K::thread_cells][R::kLines];
#pragma unroll
    for (int i = 0; i < K::thread_cells * R::kLines; ++i) {
      const int row = i / R::kLines, line = i % R::kLines;
      const Run run = select(runs, [&](int index) { return index <= round.run_of(job_.cells[row].place.h, line); });
      const Int3 pixel = job_.template pixel<L>(row, first_phase + line * kPhases.w);
      begins[row][line] = run.begin;
      places[row][line] = run.slot - run.begin + pixel.h * round.size.w + pixel.w;
    }
    Copies copies[kAlignments];
    if constexpr (K::store_warps == 0) plan_copies(runs, copies);

    auto& buffers = job_.consumer.staging;
    // Where each round ends a lap, saying so makes every buffer's address a constant.
    if constexpr (kChannels % (S::channels * K::staging_ring.slots) == 0) buffers.slot = 0;
    Lines values;
    compute_lines(values, 0, first_phase, -0.0f, value);
#pragma unroll
    for (int first = 0; first < kChannels; first += S::channels, buffers.advance()) {
      if constexpr (K::store_warps > 0) buffers.wait_freed();
      const bool is_last = first + S::channels >= kChannels;
      float zero = -0.0f;
      if constexpr (K::paces_stores) zero = is_last ? zero : job_.late_zero();
      const u32 rows = buffers.data() + job_.lane() * kRowBytes;
#pragma unroll
      for (int i = 0; i < kBufferLines; ++i) {
        const auto [column, row, line] = line_at(first, i);
        const u32 channel = job_.lane() * K::channel_run % S::period + job_.channel_distance(column) % S::period;
        const u32 address = rows + (places[row][line] + skew(channel, begins[row][line])) * kSize;
        stage_line(address + column % kColumns * K::lanes * kRowBytes, row, first_phase + line * kPhases.w, values[i]);
      }
      if constexpr (K::store_warps > 0) {
        barrier_arrive(buffers.filled(), true);
      } else {
        // With two buffers one barrier does: whoever passes it has copied out the other.
        job_.sync();
        copy_out(copies, first);
      }
      if (!is_last) compute_lines(values, first + S::channels, first_phase, zero, value);
    }
  }

  static UPFUSE_INLINE Line line_at(int first_channel, int index) {
    return {first_channel / K::lanes + index / (K::thread_cells * R::kLines), index / R::kLines % K::thread_cells,
            index % R::kLines};
  }

  template <class Value>
  UPFUSE_INLINE void compute_lines(Lines& values, int first_channel, int first_phase, float zero,
                                   const Value& value) const {
#pragma unroll
    for (int i = 0; i < kBufferLines * kPhases.w; ++i) {
      const auto [column, row, line] = line_at(first_channel, i / kPhases.w);
      Spot at = job_.template spot<L>(row, first_phase + line * kPhases.w + i % kPhases.w, column);
      at.zero = zero;
      values[i / kPhases.w][i % kPhases.w] = value(at);
    }
  }

  /// The last run that `reached` holds for. Indexing the array instead would move it out of the registers.
  template <class Reached>
  static UPFUSE_INLINE Run select(const Runs& runs, const Reached& reached) {
    Run run = runs[0];
#pragma unroll
    for (int i = 1; i < S::runs; ++i) {
      const bool take = reached(i);
      run = {take ? runs[i].begin : run.begin, take ? runs[i].length : run.length, take ? runs[i].slot : run.slot};
    }
    return run;
  }

  UPFUSE_INLINE void plan_copies(const Runs& runs, Copies (&copies)[kAlignments]) const {
#pragma unroll
    for (int i = 0; i < kAlignments; ++i) copies[i] = copies_of(runs, store_warp() + i * kStoreWarps);
  }

  UPFUSE_INLINE Copies copies_of(const Runs& runs, u32 channel) const {
    const int lane = job_.thread % 32;
    Copies copies;
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      const int slot = (strip * 32 + lane) * kVector;
      const Run run = select(runs, [&](int index) { return runs[index].slot <= slot; });
      const int first = slot - run.slot - skew(channel, run.begin);
      copies.vectors[strip] = first >= 0 && first + kVector <= run.length ? run.begin + first : -1;
    }
#pragma unroll
    for (int strip = 0; strip < kEdgeStrips; ++strip) {
      // Of a run's 2 * kVector lanes, half take its first vector and half its last, where those are not whole.
      const int index = (strip * 32 + lane) / (2 * kVector);
      const Run run = select(runs, [&](int i) { return i <= index; });
      const int start = skew(channel, run.begin), end = start + run.length;
      const bool is_head = lane % (2 * kVector) < kVector;
      const int place = (is_head ? 0 : end & -kVector) + lane % kVector;
      const bool is_edge =
          index < S::runs && place >= start && place < end && (is_head ? start > 0 : start == 0 || end >= kVector);
      copies.edges[strip] = is_edge ? run.begin + place - start : -1;
      copies.edge_slots[strip] = is_edge ? run.slot + place : 0;
    }
    return copies;
  }

  UPFUSE_INLINE void stage_line(u32 address, int row, int phase, const float (&line)[kPhases.w]) const {
    // Cells that are an even number of words wide would use every other bank. So odd lanes swap each pair of pixels.
    if constexpr (kWidth == 1 && kSize == 4 && kPhases.w % 2 == 0 && K::lanes == 4) {
      const bool swaps = job_.lane() % 2 != 0;
#pragma unroll
      for (int x = 0; x < kPhases.w; x += 2) {
        const bool inside[] = {job_.template has_pixel<L>(row, phase + x),
                               job_.template has_pixel<L>(row, phase + x + 1)};
#pragma unroll
        for (int i = 0; i < 2; ++i)
          store_shared<4>(address + (x + (i ^ swaps)) * kSize, {as_bits(choose(swaps, line[x + 1 - i], line[x + i]))},
                          swaps ? inside[1 - i] : inside[i]);
      }
      return;
    }
#pragma unroll
    for (int x = 0; x < kPhases.w; x += kWidth) {
      float values[kWidth];
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[i] = line[x + i];
      store_shared(address + x * kSize, pack<T>(values), job_.template has_pixel<L>(row, phase + x));
    }
  }

  UPFUSE_INLINE void copy_out(const Copies (&copies)[kAlignments], int first_channel) const {
    const u32 warp = store_warp(), lane = job_.thread % 32;
#pragma unroll
    for (int i = 0; i < S::channels / kStoreWarps; ++i) {
      const int channel = first_channel + i * kStoreWarps + warp;
      const bool exists =
          Tiling<K>::kChannelSpan % K::tile_channels == 0 || job_.first_channel + channel < job_.end_channel;
      const Copies& own = copies[i % kAlignments];
      const u32 row = job_.consumer.staging.data() + row_of(i * kStoreWarps + warp) * kRowBytes;
      T* const target =
          output_ + (plane_ + warp * channel_pixels_) + (first_channel + i * kStoreWarps) * channel_pixels_;
      Words<16> vectors[kStrips];
      Words<kSize> edges[kEdgeStrips + 1];
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        // Of a short row's last strip only a few lanes count.
        vectors[strip] = kStrips <= 3 && strip == kStrips - 1
                             ? load_shared_if(row + lane * 16 + strip * 512, own.vectors[strip] >= 0)
                             : load_shared<16>(row + smaller(int(lane), S::row_length / kVector - 1 - strip * 32) * 16 +
                                               strip * 512);
      }
#pragma unroll
      for (int strip = 0; strip < kEdgeStrips; ++strip)
        edges[strip] = load_shared<kSize>(row + own.edge_slots[strip] * kSize);
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        store_words<K::streams_output>(target + own.vectors[strip], vectors[strip], exists && own.vectors[strip] >= 0);
      }
#pragma unroll
      for (int strip = 0; strip < kEdgeStrips; ++strip) {
        store_words<K::streams_output>(target + own.edges[strip], edges[strip], exists && own.edges[strip] >= 0);
      }
    }
  }

  const Job<K>& job_;
  T* output_;
  /// The offset of the round's plane in the job's first channel, and the distance between channels.
  i64 plane_, channel_pixels_;
};

template <class L, class D, class S, class K, class T, class Value>
UPFUSE_INLINE void store_staged(const Job<K>& job, T* output, const Value& value) {
  StagedStore<K, L, D, S, T>(job, output).store(value);
}

template <class L, class D, class S, class K, class T>
UPFUSE_INLINE void copy_staged(const Job<K>& job, T* output) {
  StagedStore<K, L, D, S, T>(job, output).copy();
}

}  // namespace upfuse
