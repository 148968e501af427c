#pragma once

// The warps that bring a tensor-core kernel's operands into shared memory.
//
// Both operands lie there as [16 bytes of input channels][row][16 bytes]. A patch's rows are input pixels in the
// order of the cells, so each tap reads the same patch from another starting row.

#include "tile.cuh"

namespace upfuse {

/// Patch rows from `first` on hold the inputs that lie `offset` from consecutive cells.
struct Segment {
  int first;
  Int3 offset;
};

/// The patch from row `row` on, times the weights at `weights_at` in their stage, adds to `slots` phases.
struct Product {
  int row, first_slot, slots, weights_at;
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

/// A position in a ring of buffers. Each has a barrier for "filled" and one for "free".
template <int Slots, int SlotBytes>
struct Ring {
  u32 barriers, memory;
  int slot = 0;
  u32 lap = 0;

  UPFUSE_INLINE u32 data() const { return memory + slot * SlotBytes; }
  UPFUSE_INLINE u32 filled() const { return barriers + slot * 16; }
  UPFUSE_INLINE u32 freed() const { return filled() + 8; }
  UPFUSE_INLINE void wait_filled() const { barrier_wait(filled(), lap); }
  UPFUSE_INLINE void wait_freed() const { barrier_wait(freed(), lap ^ 1); }
  UPFUSE_INLINE void advance() {
    lap ^= ++slot == Slots;
    slot = slot == Slots ? 0 : slot;
  }
  UPFUSE_INLINE void init(int fillers, int readers) const {
    for (int i = 0; i < Slots; ++i) {
      barrier_init(barriers + i * 16, fillers);
      barrier_init(barriers + i * 16 + 8, readers);
    }
  }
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

  using PatchRing = Ring<K::patch_slots, K::chunk_units * kUnitBytes>;
  using WeightRing = Ring<K::weight_slots, K::stage_bytes>;

  static UPFUSE_INLINE PatchRing patch_ring(int worker) {
    return {shared_memory() + (K::weight_slots + worker * K::patch_slots) * 16,
            shared_memory() + K::patches_at + worker * K::patch_slots * K::chunk_units * kUnitBytes};
  }
  static UPFUSE_INLINE WeightRing weight_ring() { return {shared_memory(), shared_memory() + K::weights_at}; }

  static UPFUSE_INLINE i64 weights_of(int job) {
    return job / T::kPasses * K::channel_tile_bytes + K::pass_at(job % T::kPasses).weights_at;
  }

  /// Calls `body(Constant<routine>())` with the job's routine.
  template <class Body>
  static UPFUSE_INLINE void with_routine(int job, const Body& body) {
    constexpr int kRoutines = sizeof(K::routines) / sizeof(Routine);
    const int routine = kRoutines == 1 ? 0 : K::pass_at(job % T::kPasses).routine;
    for_constants<0, kRoutines>([&](auto index) {
      if (routine == index.value) body(index);
    });
  }

  /// By the whole block, when its weights fit in shared memory.
  static UPFUSE_INLINE void load_all_weights(const K& k) {
    const i64 first = weights_of(T::first_job());
    const int bytes = int(weights_of(T::first_job() + T::kJobs) - first);
#pragma unroll 8
    for (int at = thread_index() * 16; at < bytes; at += K::threads * 16) {
      store_shared(weight_ring().memory + at, load_global<16>(static_cast<const char*>(k.weights()) + first + at));
    }
  }

  /// By one warp. The weights are packed in the order of their use.
  static UPFUSE_INLINE void stream_weights(const K& k) {
    WeightRing ring = weight_ring();
    T::for_each_tile(k, 0, [&](Index, Index) {
      const char* source = static_cast<const char*>(k.weights()) + weights_of(T::first_job());
#pragma unroll 1
      for (int job = T::first_job(); job < T::first_job() + T::kJobs; ++job) {
        with_routine(job, [&](auto index) {
          constexpr Routine routine = K::routines[decltype(index)::value];
#pragma unroll 1
          for (int chunk = 0; chunk < kChunks; ++chunk) {
            for_constants<routine.first_stage, routine.end_stage>([&](auto stage) {
              constexpr int kBytes = K::stages[decltype(stage)::value].bytes;
              send_stage(ring, source, kBytes);
              source += kBytes;
              ring.advance();
            });
          }
        });
      }
    });
  }

  /// By the `K::loader_warps` warps of one worker.
  static UPFUSE_INLINE void load_patches(const K& k, int worker, u32 own_thread) {
    PatchRing ring = patch_ring(worker);
    T::for_each_tile(k, worker, [&](Index tile, Index end) {
      const u32 thread = opaque(own_thread);
      Source sources[kRowsPerThread];
#pragma unroll
      for (int i = 0; i < kRowsPerThread; ++i) sources[i] = source_of(k, tile, row_of(thread, i));
      if (K::prefetches && tile + 1 < end) prefetch_patch(k, tile + 1, thread);
#pragma unroll 1
      for (int job = 0; job < (K::keeps_patch ? 1 : T::kJobs); ++job) {
#pragma unroll 1
        for (int chunk = 0; chunk < kChunks; ++chunk, ring.advance()) {
          load_chunk(k, ring, sources, T::group_of(T::first_job() + job), chunk, thread);
        }
      }
    });
  }

 private:
  static constexpr int kLoaders = K::loader_warps * 32;
  /// Neighbouring threads take neighbouring channels if the input is channels-last, and else neighbouring pixels.
  static constexpr int kUnitLanes = K::input_vector > 1 ? K::chunk_units : 1;
  static constexpr int kRowsPerThread = (K::patch_rows * kUnitLanes + kLoaders - 1) / kLoaders;
  static constexpr int kUnitsPerThread = K::chunk_units / kUnitLanes;

  /// The input pixel of a patch row; the first pixel of all where the row holds zeros.
  struct Source {
    int n;
    Int3 pixel;
    bool inside;
  };

  static UPFUSE_INLINE int row_of(u32 thread, int i) { return thread / kUnitLanes + i * (kLoaders / kUnitLanes); }

  static UPFUSE_INLINE Source source_of(const K& k, Index tile, int row) {
    Segment segment{};
    for_constants<0, sizeof(K::segments) / sizeof(Segment)>([&](auto index) {
      constexpr Segment candidate = K::segments[decltype(index)::value];
      if (row >= candidate.first) segment = candidate;
    });
    constexpr Int3 step = K::step;
    const Cell cell = T::locate(k, tile, row - segment.first);
    const Int3 pixel = cell.place * step + segment.offset;
    const bool inside = cell.live & k.input_size().holds(pixel) & (row < K::patch_rows);
    return inside ? Source{cell.n, pixel, true} : Source{};
  }

  static UPFUSE_INLINE Spot spot_of(const Source& source, int first_channel, int lane) {
    return {source.n, first_channel + lane, source.pixel.d, source.pixel.h, source.pixel.w, first_channel, lane};
  }

  static UPFUSE_INLINE void send_stage(const WeightRing& ring, const char* source, int bytes) {
    ring.wait_freed();
    if constexpr (K::bulk_weights) {
      if (lane_index() == 0) bulk_load(ring.data(), source, bytes, ring.filled());
      sync_warp();
    } else {
#pragma unroll 4
      for (int at = lane_index() * 16; at < bytes; at += 32 * 16) copy_16_bytes_async(ring.data() + at, source + at);
      barrier_arrive_after_copies(ring.filled());
    }
  }

  /// Asks for the next tile's input, so that the loads wait for the L2 cache and not for DRAM.
  static UPFUSE_INLINE void prefetch_patch(const K& k, Index tile, u32 thread) {
    constexpr int kRowStep = K::input_vector > 1 ? 1 : 4 * kUnitChannels;
    constexpr int kChannelStep = K::input_vector > 1 ? 4 * kUnitChannels : 1;
    constexpr int kRows = smaller(ceil_div(K::patch_rows, kRowStep), kLoaders);
    constexpr int kTeams = kLoaders / kRows;
    const int first_channel = T::group_of(T::first_job()) * K::group_inputs;
#pragma unroll 1
    for (int row = thread % kRows * kRowStep; row < K::patch_rows && thread < kRows * kTeams; row += kRows * kRowStep) {
      const Source source = source_of(k, tile, smaller(row + kRowStep / 2, K::patch_rows - 1));
      for (int c = thread / kRows * kChannelStep; source.inside && c < K::group_inputs; c += kTeams * kChannelStep) {
        k.prefetch_input(spot_of(source, first_channel + c, 0));
      }
    }
  }

  static UPFUSE_INLINE Words<16> load_unit(const K& k, const Source& source, int group, int unit) {
    float values[kUnitChannels];
#pragma unroll
    for (int i = 0; i < kUnitChannels; ++i) {
      const int lane = i % K::input_vector, first = unit * kUnitChannels + (i - lane);
      const bool exists = K::group_inputs % kChunkChannels == 0 || first < K::group_inputs;
      const float value = k.input(spot_of(source, group * K::group_inputs + (exists ? first : 0), lane));
      values[i] = exists ? value : 0.0f;
    }
    Words<16> words = pack<Operand>(values);
#pragma unroll
    for (u32& word : words.word) {
      // Tensor cores would cut the digits off instead.
      if constexpr (is_same<Operand, float>) word = round_to_tf32(as_float(word));
      word = source.inside ? word : 0;
    }
    return words;
  }

  /// Loads `K::load_batch` units at a time, as many as the registers hold, before it stores any.
  static UPFUSE_INLINE void load_chunk(const K& k, const PatchRing& ring, const Source* sources, int group, int chunk,
u32 thread) {
    constexpr int kItems = kRowsPerThread * kUnitsPerThread;
    const auto unit_of = [&](int item) { return thread % kUnitLanes + item % kUnitsPerThread; };
#pragma unroll
    for (int first = 0; first < kItems; first += K::load_batch) {
      Words<16> units[K::load_batch];
#pragma unroll
      for (int item = first; item < smaller(first + K::load_batch, kItems); ++item) {
        const int unit = (kChunks == 1 ? 0 : chunk * K::chunk_units) + unit_of(item);
        units[item - first] = load_unit(k, sources[item / kUnitsPerThread], group, unit);
      }
      if (first == 0) ring.wait_freed();
#pragma unroll
      for (int item = first; item < smaller(first + K::load_batch, kItems); ++item) {
        const int row = row_of(thread, item / kUnitsPerThread);
        store_shared(ring.data() + unit_of(item) * kUnitBytes + row * 16, units[item - first], row < K::patch_rows);
      }
    }
    if constexpr (K::uses_wgmma) publish_shared();
    barrier_arrive(ring.filled(), true);
  }
};

}  // namespace upfuse
