#pragma once

// The warps that bring a tensor-core kernel's operands into shared memory.
//
// Both operands lie there as [16 bytes of input channels][row][16 bytes]. A patch's rows are input pixels in the
// order of the cells, so each tap reads the same patch from another starting row.

#include "ring.cuh"
#include "tile.cuh"

namespace upfuse {

/// Patch rows from `first` on hold the inputs that lie `offset` from consecutive cells.
struct Segment {
  int first;
  Int3 offset;
};

/// The patch from row `row` on, times the weights at `weights_at` in their stage, adds to `slots` phases.
/// The second half of an instruction's inputs lies `second_rows` further: the next unit, or with few channels another
/// tap.
struct Product {
  int row, second_rows, first_slot, slots, weights_at;
};

/// Products whose weights arrive together.
struct Stage {
  int first_product, end_product, bytes;
};

/// The stages that a pass runs on each chunk of input channels. Passes with the same taps share a routine.
struct Routine {
  int first_stage, end_stage;
};

struct Pass {
  int routine;
  i64 weights_at;
};

template <class K>
struct Feeders {
  using T = Tiling<K>;
  using Index = typename K::Index;
  using Operand = typename K::Operand;
  static constexpr int kUnitChannels = 16 / sizeof(Operand);
  static constexpr int kChunkChannels = K::chunk_units * kUnitChannels;
  static constexpr int kChunks = (K::group_inputs + kChunkChannels - 1) / kChunkChannels;
  static constexpr int kUnitBytes = K::patch_pitch * 16;
  static constexpr bool kStreams = K::weight_slots > 0;
  /// The fence between a patch's stores and its wgmmas waits for the thread's earlier accesses. So the workers take it
  /// from the loaders, unless they have staged stores under way themselves.
  static constexpr bool kWorkersPublish = K::uses_wgmma && K::staging_buffers == 0;
  using PatchRing = Ring<K::patch_slots, K::chunk_units * kUnitBytes>;
  using WeightRing = Ring<K::weight_slots, K::stage_bytes>;

  static UPFUSE_INLINE PatchRing patch_ring(int team) {
    return {shared_memory() + (K::weight_slots + team * K::patch_slots) * 16,
            shared_memory() + K::patches_at + team * K::patch_slots * K::chunk_units * kUnitBytes};
  }
  static UPFUSE_INLINE WeightRing weight_ring() { return {shared_memory(), shared_memory() + kBarrierBytes}; }

  static UPFUSE_INLINE i64 weights_of(int job) {
    return job / T::kPasses * K::channel_tile_bytes + K::pass_at(job % T::kPasses).weights_at;
  }

  /// Calls `body(Constant<routine>())` with the job's routine.
  template <class Body>
  static UPFUSE_INLINE void with_routine(int job, const Body& body) {
    constexpr int kRoutines = sizeof(K::routines) / sizeof(Routine);
    const int routine = kRoutines == 1 ? 0 : K::pass_at(job % T::kPasses).routine;
    for_constants<0, kRoutines>([&](auto index) UPFUSE_INLINED {
      if (routine == index.value) body(index);
    });
  }

  static UPFUSE_INLINE u32 resident_barrier() { return shared_memory() + kResidentBarrierAt; }

  /// By the whole block, when its weights fit in shared memory. They land while the first patches are loaded.
  static UPFUSE_INLINE void load_all_weights(const K& k) {
    const i64 first = weights_of(T::first_job());
    const int bytes = int(weights_of(T::first_job() + T::kJobs) - first);
    const char* const source = static_cast<const char*>(k.weights()) + first;
    if constexpr (K::uses_wgmma) {
      if (thread_index() == 0)
        bytes > 0 ? bulk_load(weight_ring().memory, source, bytes, resident_barrier())
                  : barrier_arrive(resident_barrier(), true);
    } else {
#pragma unroll 4
      for (int at = thread_index() * 16; at < bytes; at += K::threads * 16)
        copy_16_bytes_async(weight_ring().memory + at, source + at);
      barrier_arrive_after_copies(resident_barrier());
    }
  }

  /// By one warp. The weights are packed in the order of their use.
  static UPFUSE_INLINE void stream_weights(const K& k) {
    WeightRing ring = weight_ring();
    T::for_each_tile(k, 0, [&](Index) UPFUSE_INLINED {
      const char* source = static_cast<const char*>(k.weights()) + weights_of(T::first_job());
#pragma unroll 1
      for (int job = T::first_job(); job < T::first_job() + T::kJobs; ++job) {
        with_routine(job, [&](auto index) UPFUSE_INLINED {
          constexpr Routine routine = K::routines[decltype(index)::value];
#pragma unroll 1
          for (int chunk = 0; chunk < kChunks; ++chunk) {
            // Unrolled, each stage's address would get registers of its own.
#pragma unroll 1
            for (int stage = routine.first_stage; stage < routine.end_stage; ++stage, ring.advance()) {
              const int bytes = stage_bytes<routine.first_stage, routine.end_stage>(stage);
              send_stage(ring, source, bytes);
              source += bytes;
            }
          }
        });
      }
    });
    if constexpr (K::cluster_blocks > 1) ring.wait_until_all_freed();
  }

  /// By the `K::loader_warps` warps of one team.
  static UPFUSE_INLINE void load_patches(const K& k, int team, u32 own_thread) {
    PatchRing ring = patch_ring(team);
    if constexpr (kUnits < K::chunk_units) clear_second_units(ring, own_thread);
    if (!wait_for_previous_kernel()) return;
    T::for_each_tile(k, team, [&](Index tile) UPFUSE_INLINED {
      const u32 thread = opaque(own_thread);
      Source sources[kSweeps + 1];
#pragma unroll
      for (int i = 0; i < kSweeps + (kRest > 0); ++i) sources[i] = source_of(k, tile, row_of(thread, i));
#pragma unroll 1
      for (int job = 0; job < (K::keeps_patch ? 1 : T::kJobs); ++job) {
#pragma unroll 1
        for (int chunk = 0; chunk < kChunks; chunk += K::load_chunks) {
          load_chunks(k, ring, sources, T::group_of(T::first_job() + job), chunk, opaque(thread));
        }
      }
    });
  }

 private:
  static constexpr int kLoaders = K::loader_warps * 32;
  /// Those of a chunk that are loaded. A few channels fill only the first of its two.
  static constexpr int kUnits = K::loaded_units;
  /// Neighbouring threads take neighbouring channels if the input is channels-last, and else neighbouring pixels.
  static constexpr int kUnitLanes = K::loads_along_channels ? kUnits : 1;
  static constexpr int kUnitsPerRow = kUnits / kUnitLanes;
  /// A thread loads `K::pixel_vector` neighbouring pixels at once, and they count as one row here.
  static constexpr int kRows = K::patch_rows / K::pixel_vector;
  /// The threads sweep over the patch's rows. For the rest they form teams, which share out the units.
  static constexpr int kSweepRows = kLoaders / kUnitLanes;
  static constexpr int kSweeps = kRows / kSweepRows, kRest = kRows % kSweepRows;
  static constexpr int kTeams = smaller(kSweepRows / larger(kRest, 1), kUnitsPerRow);
  /// The units that a thread loads of each chunk.
  static constexpr int kItems = kSweeps * kUnitsPerRow + (kRest > 0 ? ceil_div(kUnitsPerRow, kTeams) : 0);

  /// The input pixel of a patch row; the first pixel of all where the row holds zeros.
  struct Source {
    int n;
    Int3 pixel;
    bool inside;
  };

  static UPFUSE_INLINE void clear_second_units(PatchRing ring, u32 thread) {
#pragma unroll 1
    for (int slot = 0; slot < K::patch_slots; ++slot, ring.advance()) {
#pragma unroll 1
      for (int row = thread; row < K::patch_rows; row += kLoaders)
        store_shared(ring.data() + kUnitBytes + row * 16, Words<16>{});
    }
  }

  static UPFUSE_INLINE int row_of(u32 thread, int sweep) {
    const int own = sweep < kSweeps ? thread / kUnitLanes : thread / kUnitLanes % larger(kRest, 1);
    return (sweep * kSweepRows + own) * K::pixel_vector;
  }

  /// At least `kUnits` where the thread has nothing to load.
  static UPFUSE_INLINE int unit_of(u32 thread, int item) {
    if (item < kSweeps * kUnitsPerRow) return thread % kUnitLanes + item % kUnitsPerRow;
    const int team = thread / kUnitLanes / larger(kRest, 1);
    return team < kTeams ? thread % kUnitLanes + team + item % kUnitsPerRow * kTeams : kUnits;
  }

  static UPFUSE_INLINE Source source_of(const K& k, Index tile, int row) {
    Segment segment{};
    for_constants<0, sizeof(K::segments) / sizeof(Segment)>([&](auto index) UPFUSE_INLINED {
      constexpr Segment candidate = K::segments[decltype(index)::value];
      if (row >= candidate.first) segment = candidate;
    });
    constexpr Int3 step = K::step;
    const Cell cell = T::locate(k, tile, row - segment.first);
    const Int3 pixel = cell.place * step + segment.offset;
    const bool inside = cell.live & k.input_size().holds(pixel);
    return inside ? Source{cell.n, pixel, true} : Source{};
  }

  template <int First, int End>
  static UPFUSE_INLINE int stage_bytes(int stage) {
    int bytes = 0;
    for_constants<First, End>([&](auto index) UPFUSE_INLINED {
      constexpr int kIndex = decltype(index)::value, kBytes = K::stages[kIndex].bytes;
      constexpr bool kChanges = kIndex == First || K::stages[kIndex - (kIndex > First)].bytes != kBytes;
      if (kChanges && stage >= kIndex) bytes = kBytes;
    });
    return bytes;
  }

  static UPFUSE_INLINE void send_stage(const WeightRing& ring, const char* source, int bytes) {
    ring.wait_freed();
    if constexpr (K::cluster_blocks > 1) {
      if (lane_index() == 0) bulk_load_with_cluster<K::cluster_blocks>(ring.data(), source, bytes, ring.filled());
      sync_warp();
    } else if constexpr (K::bulk_weights) {
      // The workers' ldmatrix reads must be ordered before the copy engine's writes.
      if constexpr (!K::uses_wgmma) publish_shared();
      if (lane_index() == 0) bulk_load(ring.data(), source, bytes, ring.filled());
      sync_warp();
    } else {
#pragma unroll 4
      for (int at = lane_index() * 16; at < bytes; at += 32 * 16) copy_16_bytes_async(ring.data() + at, source + at);
      barrier_arrive_after_copies(ring.filled());
    }
  }

  /// Unit `base + step`, of which `step` is known at compile time.
  static UPFUSE_INLINE Words<16> load_unit(const K& k, const Source& source, int pixel, int group, int base, int step) {
    constexpr bool kPadded = K::group_inputs % kChunkChannels != 0;
    float values[kUnitChannels];
#pragma unroll
    for (int i = 0; i < kUnitChannels; ++i) {
      const int lane = i % K::channel_vector, first = base * kUnitChannels + (step * kUnitChannels + i - lane);
      const bool exists = !kPadded || first < K::group_inputs;
      const int c = group * K::group_inputs + (exists ? first : 0);
      const Int3 p = source.pixel;
      const float value = k.input(
          {source.n, c + lane, p.d, p.h, p.w + pixel, kPadded ? lane : step * kUnitChannels + i, c, lane, p.w, pixel});
      values[i] = exists ? value : 0.0f;
    }
    Words<16> words = pack_operands<Operand>(values);
#pragma unroll
    for (u32& word : words.word) word = as_bits(choose(source.inside, as_float(word), 0.0f));
    return words;
  }

  /// Loads `K::load_batch` units, as many as the registers hold, before it stores any: while the workers' stores fill
  /// the memory system, a load takes microseconds.
  static UPFUSE_INLINE void load_chunks(const K& k, PatchRing& ring, const Source* sources, int group, int first_chunk,
                                        u32 thread) {
    constexpr int kAll = K::load_chunks * kItems;
#pragma unroll
    for (int first = 0; first < kAll; first += K::load_batch) {
      Words<16> units[K::load_batch][K::pixel_vector];
#pragma unroll
      for (int i = first; i < smaller(first + K::load_batch, kAll); ++i) {
        const int item = i % kItems, sweep = item / kUnitsPerRow;
        const int own = sweep < kSweeps ? thread % kUnitLanes : smaller(unit_of(thread, item), kUnits - 1);
        const int step = i / kItems * K::chunk_units + (sweep < kSweeps ? item % kUnitsPerRow : 0);
        const int base = (kChunks == K::load_chunks ? 0 : first_chunk * K::chunk_units) + own;
#pragma unroll
        for (int pixel = 0; pixel < K::pixel_vector; ++pixel)
          units[i - first][pixel] = load_unit(k, sources[sweep], pixel, group, base, step);
      }
#pragma unroll
      for (int i = first; i < smaller(first + K::load_batch, kAll); ++i) {
        const int item = i % kItems, unit = unit_of(thread, item);
        if (item == 0) ring.wait_freed();
        const u32 address = ring.data() + unit * kUnitBytes + row_of(thread, item / kUnitsPerRow) * 16;
#pragma unroll
        for (int pixel = 0; pixel < K::pixel_vector; ++pixel)
          store_shared(address + pixel * 16, units[i - first][pixel], unit < kUnits);
        if (item < kItems - 1) continue;
        if constexpr (K::uses_wgmma && !kWorkersPublish) publish_shared();
        barrier_arrive(ring.filled(), true);
        ring.advance();
      }
    }
  }
};

}  // namespace upfuse
