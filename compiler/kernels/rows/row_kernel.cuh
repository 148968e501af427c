#pragma once

// The kernel for reductions. A row is the set of elements that one result is made from. `K::lanes` threads share
// a row, or one of its `K::parts` parts, and a block holds several.

#include "reducers.cuh"

namespace upfuse {

template <class K>
class Row {
 public:
  using Index = typename K::Index;
  static constexpr int kRowsPerBlock = K::threads / K::lanes;

  /// Threads beyond the last row repeat it, and store nothing.
  Index index;

  UPFUSE_INLINE explicit Row(const K& k) {
    // Neighbouring threads read neighbouring memory, which is either along a row or across rows.
    lane_ = K::rows_adjoin ? thread_index() / kRowsPerBlock : thread_index() % K::lanes;
    const int place = K::rows_adjoin ? thread_index() % kRowsPerBlock : thread_index() / K::lanes;
    // Blocks that read the same cache lines run at the same time.
    const Index across = K::rows_adjoin && K::parts > 1 ? ceil_div(k.rows(), kRowsPerBlock) : 0;
    const Index row = (across > 0 ? block_index() % across : Index(block_index() / K::parts)) * kRowsPerBlock + place;
    live_ = row < k.rows();
    index = live_ ? row : k.rows() - 1;
    part_ = across > 0 ? block_index() / across : block_index() % K::parts;
    const Index span = ceil_div(k.length(), K::parts * K::vector) * K::vector;
    begin_ = part_ * span;
    end_ = smaller(begin_ + span, k.length());
  }

  /// `value(first, lane)` is element `first + lane` of the row. Every thread of the row gets the result.
  template <class Reducer, class Value>
  UPFUSE_INLINE Reducer reduce(const Value& value) const {
    Reducer own;
    for_each_vector([&](Index first, bool inside) {
      Reducer next = own;
      if constexpr (is_same<decltype(value(first, 0)), Reducer>) {
        next.merge(value(first, 0));
      } else {
        float values[K::vector];
        bool all[K::vector];
#pragma unroll
        for (int lane = 0; lane < K::vector; ++lane) values[lane] = value(first, lane), all[lane] = true;
        next.merge(summarise<Reducer>(values, all));
      }
      if (inside) own = next;
    });
    return merge_threads(own);
  }

  /// `value(first, lane, offset)` also says where its element goes. `Count` of them lie side by side there.
  template <int Count, class T, class Value>
  UPFUSE_INLINE void store_elements(T* output, const Value& value) const {
    // No load passes a store, so the loads of several vectors come first.
    constexpr int kBatch = K::steps > 0 ? K::steps : kUnrolled;
    const auto store_batch = [&](Index start) UPFUSE_INLINED {
      float values[kBatch][K::vector];
      i64 offsets[kBatch][K::vector];
#pragma unroll
      for (int i = 0; i < kBatch * K::vector; ++i) {
        const int step = i / K::vector, lane = i % K::vector;
        values[step][lane] = value(smaller(step * kStep + start, end_ - K::vector), lane, offsets[step][lane]);
      }
#pragma unroll
      for (int i = 0; i < kBatch * K::vector; i += Count) {
        const int step = i / K::vector, lane = i % K::vector;
        store<Count>(output + offsets[step][lane], step * kStep + start < end_ && live_,
                     [&](int next) { return values[step][lane + next]; });
      }
    };
    if constexpr (K::steps > 0) return store_batch(lane_ * K::vector);
#pragma unroll 1
    for (Index start = begin_ + lane_ * K::vector; start < end_; start += kBatch * kStep) store_batch(start);
  }

  template <class T>
  UPFUSE_INLINE void store_result(T* address, float value) const {
    store<1>(address, live_ && lane_ == 0, [&](int) { return value; });
  }

  /// `first` is the index of the row's first part, and its parts lie `stride` apart.
  template <class Reducer>
  UPFUSE_INLINE void store_part(float* partials, i64 first, i64 stride, const Reducer& partial) const {
    store_partial(partials, first + part_ * stride, partial, live_ && lane_ == 0);
  }

 private:
  static constexpr int kStep = K::lanes * K::vector, kUnrolled = K::vector == 1 ? 8 : 4;

  template <class Body>
  UPFUSE_INLINE void for_each_vector(const Body& body) const {
    if constexpr (K::steps > 0) {
      // A short row is unrolled whole, so the compiler loads it once for all passes over it.
#pragma unroll
      for (int step = 0; step < K::steps; ++step) {
        const Index first = step * kStep + lane_ * K::vector;
        body(smaller(first, end_ - K::vector), first < end_);
      }
    } else {
#pragma unroll(kUnrolled)
      for (Index first = begin_ + lane_ * K::vector; first < end_; first += kStep) body(first, true);
    }
  }

  template <class Reducer>
  UPFUSE_INLINE Reducer merge_threads(Reducer own) const {
    constexpr int kStride = K::rows_adjoin ? kRowsPerBlock : 1;  // between a row's threads
    constexpr int kSpan = kStride * K::lanes;
    own = merge_lanes<kStride, smaller(kSpan, 32)>(own);
    if constexpr (kSpan > 32 && K::lanes > 1) {
      constexpr int kBytes = 4 * Reducer::kFloats;
      share(shared_memory() + thread_index() * kBytes, own);
      sync_block();
      const int first = thread_index() - lane_ * kStride;
      own = {};
#pragma unroll
      for (int thread = 0; thread < kSpan; thread += larger(kStride, 32)) {
        own.merge(shared_partial<Reducer>(shared_memory() + (first + thread) * kBytes));
      }
      sync_block();
    }
    return own;
  }

  int lane_, part_;
  bool live_;
  Index begin_, end_;
};

}  // namespace upfuse
