#pragma once

// Where results go. A worker runs the epilogue on a slice of its cells at a time. Channels-last tensors pass through
// the slice's buffer, in boxes of 128 bytes of channels for each cell, and one thread, the porter, has them copied in
// and out.

#include "reducers.cuh"
#include "tma_feeders.cuh"

namespace upfuse {

/// One thread's share of a job's epilogue. Of each 8 cells it has two neighbours, in two channels that lie 8 apart.
template <class K>
class Slice {
 public:
  using M = TmaMemory<K>;
  using T = typename K::Operand;
  static constexpr int kValues = K::slice / 2, kSlices = TmaJob<K>::kCells / K::slice;

  UPFUSE_INLINE Slice(const K& kernel, const TmaJob<K>& own_job, int warp)
      : k(kernel), job(own_job), warp_(warp), lane_(opaque(lane_index())) {}

  static UPFUSE_INLINE int half_of(int value) { return value / 2 % 2; }
  UPFUSE_INLINE int channel(int half) const { return warp_ * 16 + lane_ / 4 + 8 * half; }
  UPFUSE_INLINE Int3 pixel(int value) const {
    return job.pixel(job.cell(index * K::slice + value / 4 * 8 + value % 2) + Int3{0, 0, int(lane_ % 4 * 2)});
  }
  UPFUSE_INLINE bool has_pixel(int value) const { return k.output_size().holds(pixel(value)); }
  /// Moved inside the tensor where it would lie outside, so that loading there is always safe.
  UPFUSE_INLINE Spot spot(int value) const {
    const Int3 p = pixel(value), size = k.output_size();
    const int own = channel(half_of(value));
    return {job.n, job.first_channel + (job.has_channel(own) ? own : 0), smaller(p.d, size.d - 1),
            smaller(p.h, size.h - 1), smaller(p.w, size.w - 1)};
  }

  /// `sums` are those of the whole job.
  UPFUSE_INLINE void run(const float* sums, typename M::Slices& ring) {
    for_constants<0, kSlices>([&](auto slice) UPFUSE_INLINED {
      index = slice.value;
      if constexpr (K::slice_slots > 0) ring.wait_filled();
      buffer_ = ring.data();
      float operands[larger(K::staged_operands, 1)][kValues];
#pragma unroll
      for (int place = 0; place < K::staged_operands; ++place) fetch(place, operands[place]);
#pragma unroll
      for (int i = 0; i < kValues; ++i) results[i] = apply(k, spot(i), sums[slice.value * kValues + i], operands, i);
      k.store_results(*this);
      if constexpr (K::slice_slots > 0) {
        publish_shared();
        sync_warp();
        barrier_arrive(ring.freed(), lane_ == 0);
        ring.advance();
      }
    });
  }

  UPFUSE_INLINE void stage(int result, int place) const {
    constexpr int kCount = sizeof(T) == 2 ? 8 : 1;
#pragma unroll
    for (int first = 0; first < kValues; first += kCount) {
      float values[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = results[first + i].value[result];
      if constexpr (sizeof(T) == 2) {
        store_transposed(address(place, first), pack<T>(values));
      } else {
        store_shared(address(place, first), pack<T>(values));
      }
    }
  }

 private:
  template <class Operands, class... Taken>
  static UPFUSE_INLINE auto apply(const K& k, const Spot& at, float sum, const Operands& operands, int value,
                                  Taken... taken) {
    if constexpr (sizeof...(Taken) == K::staged_operands) {
      return k.epilogue(at, sum, taken...);
    } else {
      return apply(k, at, sum, operands, value, taken..., operands[sizeof...(Taken)][value]);
    }
  }
  template <class Result, class... Parameters>
  static Result result_of(Result (K::*)(Parameters...) const);

  /// In 16 bits, this lane's row of the four matrices that start with `value`. Otherwise that value's own place.
  UPFUSE_INLINE u32 address(int place, int value) const {
    const u32 start = buffer_ + place * M::kPlaceBytes + value / 4 * 1024;
    if constexpr (sizeof(T) == 2)
      return start + (lane_ / 16 * 8 + lane_ % 8) * 128 + ((warp_ * 2 + lane_ / 8 % 2) ^ lane_ % 8) * 16;
    const u32 row = lane_ % 4 * 2 + value % 2, own = channel(half_of(value));
    return start + own / 32 * K::slice * 128 + row * 128 + (own % 32 / 4 ^ row) * 16 + own % 4 * 4;
  }

  UPFUSE_INLINE void fetch(int place, float (&values)[kValues]) const {
    constexpr int kCount = sizeof(T) == 2 ? 8 : 1;
#pragma unroll
    for (int first = 0; first < kValues; first += kCount) {
      Words<kCount * sizeof(T)> words;
      if constexpr (sizeof(T) == 2) {
        words = load_transposed(address(place, first));
      } else {
        words = load_shared<4>(address(place, first));
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[first + i] = unpack<T>(words.word[i / 2], i % 2);
    }
  }

 public:
  using Results = decltype(result_of(&K::epilogue));

  const K& k;
  const TmaJob<K>& job;
  int index = 0;
  Results results[kValues];
  /// For each result that is gathered, the states of the two channels so far.
  Moments gathered[sizeof(Results) / sizeof(float)][2];

 private:
  int warp_;
  u32 lane_, buffer_ = 0;
};

/// Stores straight from the registers, `Count` neighbouring pixels at a time.
template <int Count, class K, class Address>
UPFUSE_INLINE void store_each(const Slice<K>& slice, int result, const Address& address) {
#pragma unroll
  for (int first = 0; first < slice.kValues; first += Count) {
    const bool inside = slice.has_pixel(first) & slice.job.has_channel(slice.channel(slice.half_of(first)));
    store<Count>(address(slice.spot(first)), inside, [&](int i) { return slice.results[first + i].value[result]; });
  }
}

/// Adds the slice to the job's share of a reduction over all pixels, which ends up as `partials[tile][phase][channel]`.
template <class Reducer, class K>
UPFUSE_INLINE void gather(Slice<K>& slice, int result, float* partials) {
  constexpr int kCount = Slice<K>::kValues / 2;
  bool inside[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) inside[i] = slice.has_pixel(i / 2 * 4 + i % 2);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float values[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = slice.results[i / 2 * 4 + half * 2 + i % 2].value[result];
    Reducer state = summarise<Reducer>(values, inside), earlier;
    float* const kept = slice.gathered[result][half].state;
#pragma unroll
    for (int i = 0; i < Reducer::kFields; ++i) earlier.state[i] = kept[i];
    if (slice.index > 0) state.merge(earlier);
#pragma unroll
    for (int i = 0; i < Reducer::kFields; ++i) kept[i] = state.state[i];
    if (slice.index < slice.kSlices - 1) continue;
    const TmaJob<K>& job = slice.job;
    const i64 piece = i64(job.tile) * job.kPhases + job.phase;
    store_partial(partials, piece * K::groups * K::group_outputs + job.first_channel + slice.channel(half),
                  merge_lanes<1, 4>(state), lane_index() % 4 == 0 && job.has_channel(slice.channel(half)));
  }
}

/// Walks over one worker's slices, in their order.
template <class K>
struct SliceWalk {
  using M = TmaMemory<K>;
  static constexpr int kBoxChannels = 128 / M::kElementBytes;
  static constexpr int kBoxes = ceil_div(smaller(K::group_outputs, TmaJob<K>::kChannels), kBoxChannels);

  const K& k;
  u32 job_index;
  typename M::Slices ring;
  TmaJob<K> job{k, job_index};
  int slice = 0;

  UPFUSE_INLINE bool has_more() const { return job_index < TmaJob<K>::count(k) && job.exists(k); }
  UPFUSE_INLINE bool has_pixels() const { return k.output_size().holds(job.pixel(job.cell(slice * K::slice))); }
  UPFUSE_INLINE void advance() {
    ring.advance();
    if (++slice < Slice<K>::kSlices) return;
    slice = 0;
    job = {k, job_index += 2 * block_count()};
  }

  /// Calls `copy(address, map, corner)` for each box of `count` of the staged tensors.
  template <class Copy>
  UPFUSE_INLINE void for_each_box(int first, int count, const Copy& copy) const {
    const Int3 cell = job.cell(slice * K::slice);
#pragma unroll
    for (int i = 0; i < count * kBoxes; ++i) {
      copy(ring.data() + i / kBoxes * M::kPlaceBytes + i % kBoxes * K::slice * 128,
           k.staged(first + i / kBoxes)[job.phase],
           BoxCorner{job.first_channel + i % kBoxes * kBoxChannels, cell.w, cell.h, cell.d, job.n});
    }
  }
};

template <class K>
UPFUSE_INLINE void run_porter(const K& k, int worker) {
  using Walk = SliceWalk<K>;
  Walk done{k, u32(block_index() + worker * block_count()), TmaMemory<K>::slices(worker)}, ahead = done;
#pragma unroll
  for (int i = 0; i < K::staged_operands + K::staged_results; ++i) prefetch_map(k.staged(i)[done.job.phase]);
  wait_for_previous_kernel();
  const auto prepare_next = [&]() UPFUSE_INLINED {
    if (!ahead.has_more()) return;
    const u32 barrier = ahead.ring.filled();
    const bool fetches = K::staged_operands > 0 && ahead.has_pixels();
    barrier_expect(barrier, fetches ? K::staged_operands * Walk::kBoxes * K::slice * 128 : 0);
    if (fetches) {
      ahead.for_each_box(0, K::staged_operands,
                         [&](u32 address, const TensorMap& map, BoxCorner at) { load_box(address, map, at, barrier); });
    }
    ahead.advance();
  };
  // With buffers to spare, a store stays under way while the next slice is computed.
  constexpr bool kLags = K::slice_slots > 2;
  int ready = K::slice_slots;
  while (true) {
#pragma unroll 1
    for (; ready > 0; --ready) prepare_next();
    if (!done.has_more()) return;
    barrier_wait(done.ring.freed(), done.ring.lap);
    if (done.has_pixels()) done.for_each_box(K::staged_operands, K::staged_results, store_box);
    commit_stores();
    const bool lagged = kLags && done.slice > 0, lags = kLags && done.slice < Slice<K>::kSlices - 1;
    lags ? wait_for_stores<1>() : wait_for_stores<0>();
    ready = lagged + !lags;
    done.advance();
  }
}

}  // namespace upfuse
