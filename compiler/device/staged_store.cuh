#pragma once

// Stores a tile to a contiguous (NCHW) tensor by way of shared memory, a few channels at a time.
//
// In a channel's plane, the pixels of a tile form a few runs. Their whole 32-byte sectors leave in wide copies.
// Where a run ends inside a sector there is a seam, and seams are dear: a sector that leaves the L2 cache partly
// written makes DRAM read it first. So if this worker writes the rest of the sector later, it fills it now.

#include "tile.cuh"

namespace upfuse {

/// Pixels [begin, begin + length) of a plane, kept from `slot` on in a channel's staging row.
struct Run {
  int begin, length, slot;
  /// How many pixels before and after it this worker will write later.
  int spare_before, spare_after;
};

/// The runs that a job makes in one round: all row phases of its cells if it has them all, and otherwise one.
template <class K, class L>
struct Round {
  static constexpr Int3 kCell = K::cell / L::pool, kOrigin = K::origin / L::pool;
  static constexpr int kCells = Tiling<K>::kCells;
  static constexpr int kLines = K::pass.h == K::cell.h ? kCell.h : 1;
  static constexpr bool kRowsJoin = kLines == kCell.h;

  Int3 size;
  int pitch, row_phase;
  /// Cells of the plane: the tile's first, and the end of the worker's stretch.
  int first_cell, cell_limit;
  /// The tile's first and last row of cells, and the pixel columns at which it starts and ends in them.
  int top, bottom, left, right;

  UPFUSE_INLINE Round(const Job<K>& job, int phase)
      : size(job.template size<L>()), pitch(job.k.pitch()), row_phase(job.first_phase.h / L::pool.h + phase) {
    const auto tiles = job.k.plane_cells() / kCells;
    first_cell = int(job.tile % tiles) * kCells;
    cell_limit = first_cell + int(smaller(job.stretch_end - job.tile, tiles - job.tile % tiles)) * kCells;
    top = first_cell / pitch;
    bottom = (first_cell + kCells - 1) / pitch;
    left = clip((first_cell - top * pitch) * kCell.w + kOrigin.w, 0, size.w);
    right = clip((first_cell + kCells - bottom * pitch) * kCell.w + kOrigin.w, 0, size.w);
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
      exists = index < middle ? cut_top : index == middle || (cut_bottom && index < middle + kLines);
      first_row = index > middle ? bottom : top;
      last_row = index < middle ? top : bottom;
      first_line = index > middle ? index - middle : cut_top ? index : 0;
      last_line = index != middle ? first_line : cut_bottom ? 0 : middle;
    }
    const int begin = clip(line_start(first_row, first_line) + (first_row == top ? left : 0), 0, size.h * size.w);
    const int end = clip(line_start(last_row, last_line) + (last_row == bottom ? right : size.w), 0, size.h * size.w);
    return {begin, exists ? larger(end - begin, 0) : 0};
  }

  /// How many of up to `most` pixels of one row, from `pixel` on in `direction`, this worker will write later.
  UPFUSE_INLINE int spare(int pixel, int direction, int most) const {
    if (Tiling<K>::kJobs % Tiling<K>::kPasses != 0 || !within(pixel, size.h * size.w)) return 0;
    const int y = pixel / size.w, x = pixel % size.w;
    const int farthest = clip(x + direction * (most - 1), 0, size.w - 1);
    return comes_later(y, x) && comes_later(y, farthest) ? (farthest - x) * direction + 1 : 0;
  }

 private:
  UPFUSE_INLINE int line_start(int row, int line) const { return (row * kCell.h + kOrigin.h + row_phase + line) * size.w; }

  UPFUSE_INLINE bool comes_later(int y, int x) const {
    const int cell = (y - kOrigin.h) / kCell.h * pitch + (x - kOrigin.w) / kCell.w;
    const bool later_round = cell >= first_cell && (y - kOrigin.h) % kCell.h >= row_phase + kLines;
    return cell < cell_limit && (cell >= first_cell + kCells || later_round);
  }
};

/// `S` gives the staging's layout: `columns` of each lane at a time in `buffers` buffers, rows of `row_length`
/// elements, up to `runs` runs, and whether all runs start and end on sectors (`aligned`).
template <class K, class L, class S, class T>
class StagedStore {
 public:
  UPFUSE_INLINE StagedStore(const Job<K>& job, T* output) : job_(job), output_(output) {}

  template <class Value>
  UPFUSE_INLINE void store(const Value& value) {
    constexpr int kRounds = kPass.d * kPass.h / R::kLines;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int first_phase = round * R::kLines * kPass.w;
      const Int3 size = job_.template size<L>();
      const int depth = job_.template pixel<L>(0, first_phase).d;
      if (!within(depth, size.d)) continue;
      plane_pixels_ = i64(size.d) * size.h * size.w;
      plane_ = (i64(job_.cells[0].n) * K::groups * K::group_outputs * size.d + depth) * size.h * size.w;
      store_round(R(job_, round * R::kLines % kPass.h), first_phase, value);
    }
  }

 private:
  using R = Round<K, L>;
  static constexpr Int3 kPass = K::pass / L::pool;
  static constexpr int kSize = sizeof(T), kVector = 16 / kSize, kSector = 32 / kSize;
  static constexpr int kThreads = Tiling<K>::kThreads;
  static constexpr int kChannels = S::columns * K::lanes;
  static constexpr int kRowBytes = S::row_length * kSize;
  static constexpr int kWidth = S::aligned ? smaller(L::vector, kVector) : 1;

  /// A run of one channel: where it goes, where it is, and its whole sectors [first_whole, end_whole).
  struct Piece {
    Run run;
    T* target;
    u32 source;
    int skew, first_whole, end_whole;
  };

  UPFUSE_INLINE u32 staging() const { return shared_memory() + K::staging_at + job_.worker.index * K::staging_bytes; }
  UPFUSE_INLINE u32 table() const { return staging() + job_.worker.run_table * S::runs * 16; }
  UPFUSE_INLINE u32 buffer() const {
    return staging() + S::table_bytes + job_.worker.staging_buffer * kChannels * kRowBytes;
  }
  UPFUSE_INLINE i64 offset_of(int column, int lane) const { return plane_ + job_.channel(column, lane) * plane_pixels_; }

  /// Lane i of every warp works out run i.
  UPFUSE_INLINE Run plan_runs(const R& round) const {
    const int lane = job_.thread % 32;
    Run run = round.run(lane);
    // A run is staged at the same place in 16 bytes as it has in the output.
    const int room = run.length == 0 ? 0 : ceil_div(run.length + (S::aligned ? 0 : kVector - 1), kVector) * kVector;
    int end = room;
#pragma unroll
    for (int distance = 1; distance < S::runs; distance *= 2) {
      const int before = int(shuffle(end, larger(lane - distance, 0)));
      end += lane >= distance ? before : 0;
    }
    run.slot = end - room;
    job_.worker.run_table ^= 1;
    if (job_.thread < S::runs) {
      const u32 spares = S::aligned ? 0
                                    : round.spare(run.begin - 1, -1, kSector - 1) |
                                          round.spare(run.begin + run.length, 1, kSector - 1) << 8;
      store_shared<16>(table() + lane * 16, {{u32(run.begin), u32(run.length), u32(run.slot), spares}});
    }
    sync_warp();
    return run;
  }

  template <class Value>
  UPFUSE_INLINE void store_round(const R& round, int first_phase, const Value& value) {
    const Run own = plan_runs(round);
    int begins[K::rows][R::kLines], places[K::rows][R::kLines];
#pragma unroll
    for (int i = 0; i < K::rows * R::kLines; ++i) {
      const int row = i / R::kLines, line = i % R::kLines;
      const int run = round.run_of(job_.cells[row].place.h, line);
      const Int3 pixel = job_.template pixel<L>(row, first_phase + line * kPass.w);
      begins[row][line] = int(shuffle(own.begin, run));
      places[row][line] = int(shuffle(own.slot - own.begin, run)) + pixel.h * round.size.w + pixel.w;
    }
#pragma unroll
    for (int first_column = 0; first_column < Tiling<K>::kColumns; first_column += S::columns) {
      const u32 rows = buffer() + job_.lane() * kRowBytes;
#pragma unroll
      for (int i = 0; i < S::columns * K::rows * R::kLines; ++i) {
        const int column = i / (K::rows * R::kLines), row = i / R::kLines % K::rows, line = i % R::kLines;
        const u32 further = job_.channel_distance(first_column + column) * u32(plane_pixels_);
        const int skew = S::aligned ? 0 : (u32(offset_of(0, job_.lane())) + begins[row][line] + further % kVector) % kVector;
        const u32 address = rows + (places[row][line] + skew) * kSize + column * K::lanes * kRowBytes;
        stage_line(address, row, first_phase + line * kPass.w, first_column + column, value);
      }
      flush(first_column);
    }
  }

  template <class Value>
  UPFUSE_INLINE void stage_line(u32 address, int row, int phase, int column, const Value& value) const {
#pragma unroll
    for (int x = 0; x < kPass.w; x += kWidth) {
      float values[kWidth];
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[i] = value(job_.template spot<L>(row, phase + x + i, column));
      store_shared(address + x * kSize, pack<T>(values), job_.template has_pixel<L>(row, phase + x));
    }
  }

  /// Item i is run i / kChannels of staged channel i % kChannels.
  UPFUSE_INLINE Piece piece(int first_column, u32 item) const {
    const u32 channel = item % kChannels, column = first_column + channel / K::lanes, lane = channel % K::lanes;
    const Words<16> entry = load_shared<16>(table() + item / kChannels * 16);
    const Run run{int(entry.word[0]), job_.has_channel(column, lane) ? int(entry.word[1]) : 0, int(entry.word[2]),
                  int(entry.word[3] & 255), int(entry.word[3] >> 8)};
    const i64 offset = offset_of(column, lane) + run.begin;
    const int skew = S::aligned ? 0 : u32(offset) % kSector;
    return {run,
            output_ + offset,
            buffer() + channel * kRowBytes + (run.slot + skew % kVector) * kSize,
            skew,
            -skew & (kSector - 1),
            ((skew + run.length) & -kSector) - skew};
  }

  UPFUSE_INLINE void flush(int first_column) {
    const u32 thread = opaque(job_.thread);
    if constexpr (S::bulk) {
      publish_shared();
      bulk_store_wait<S::buffers - 2>();  // frees the buffer that is filled next
      job_.sync();
      // A warp issues its copies one by one, so they are dealt out over the warps.
#pragma unroll 1
      for (u32 item = thread % 32 * K::warps + thread / 32; item < kChannels * S::runs; item += kThreads) {
        const Piece p = piece(first_column, item);
        const int bytes = (p.end_whole - p.first_whole) * kSize;
        if (bytes > 0) bulk_store(p.target + p.first_whole, p.source + p.first_whole * kSize, bytes);
      }
      bulk_store_commit();
    } else {
      job_.sync();
      copy_whole_sectors(first_column, thread);
    }
    if constexpr (!S::aligned) write_seams(first_column, thread);
    job_.worker.staging_buffer = job_.worker.staging_buffer + 1 == S::buffers ? 0 : job_.worker.staging_buffer + 1;
  }

  UPFUSE_INLINE void copy_whole_sectors(int first_column, u32 thread) const {
    constexpr int kCopiers = 8;  // threads to a run: one cache line at a time
#pragma unroll 1
    for (u32 item = thread / kCopiers; item < kChannels * S::runs; item += kThreads / kCopiers) {
      const Piece p = piece(first_column, item);
#pragma unroll 4
      for (int i = p.first_whole + thread % kCopiers * kVector; i < p.end_whole; i += kCopiers * kVector) {
        store_global(p.target + i, load_shared<16>(p.source + i * kSize));
      }
    }
  }

  /// A thread takes one element of a run's first sector and one of its last.
  UPFUSE_INLINE void write_seams(int first_column, u32 thread) const {
#pragma unroll 1
    for (u32 item = thread / kSector; item < kChannels * S::runs; item += kThreads / kSector) {
      const Piece p = piece(first_column, item);
      const auto write = [&](int i, bool is_seam) {
        const bool allowed = p.run.length > 0 && i >= -p.run.spare_before && i < p.run.length + p.run.spare_after;
        const u32 source = p.source + clip(i, 0, larger(p.run.length - 1, 0)) * kSize;
        store_global(p.target + i, load_shared<kSize>(source), is_seam && allowed);
      };
      write(int(thread % kSector) - p.skew, p.skew != 0);
      write(int(thread % kSector) + p.end_whole, p.end_whole != p.run.length && p.end_whole >= 0);
    }
  }

  const Job<K>& job_;
  T* output_;
  /// The offset of the round's plane in channel 0, and the distance between channels.
  i64 plane_, plane_pixels_;
};

template <class L, class S, class K, class T, class Value>
UPFUSE_INLINE void store_staged(const Job<K>& job, T* output, const Value& value) {
  StagedStore<K, L, S, T>(job, output).store(value);
}

/// Shared memory must outlive the copies that read it.
template <class K>
UPFUSE_INLINE void finish_staged_stores() {
  if constexpr (K::staging_bytes > 0) {
    if constexpr (K::Staging::bulk) bulk_store_wait<0>();
  }
}

}  // namespace upfuse
