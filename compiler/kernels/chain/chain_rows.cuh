#pragma once

// Where results go: to registers or shared memory for later links, or to a tensor. The weights' columns are packed in
// an order that gives each thread neighbouring channels, a piece, so all of these take whole vectors.

#include "chain_multiplier.cuh"

namespace upfuse {

/// A thread's values of one batch of a link, as a tensor of type `T` would hold them.
template <class K, int L, class T>
struct Packed {
  static constexpr int kVector = K::links[L].vector, kPieces = K::links[L].columns / 4 / kVector;
  using Piece = Words<kVector * sizeof(T)>;
  Piece pieces[K::batch_rows / 32][kPieces];

  UPFUSE_INLINE float operator[](const Spot& at) const {
    return unpack<T>(pieces[at.row][at.column / kVector].word[at.column % kVector * sizeof(T) / 4], at.column % 2);
  }
  UPFUSE_INLINE void keep(const Spot& first, Piece piece) {
    // Left alone, the compiler would load or pack them only when they are used.
#pragma unroll
    for (u32& word : piece.word) word = opaque(word);
    pieces[first.row][first.column / kVector] = piece;
  }
};

/// Those of all batches. The loop over batches is not unrolled and registers have no index, so they are a queue.
template <class K, int L, class T>
class Held {
 public:
  UPFUSE_INLINE void put(const Spot& first, const float (&values)[Packed<K, L, T>::kVector]) {
    incoming_.keep(first, pack<T>(values));
  }
  UPFUSE_INLINE void finish() {
#pragma unroll
    for (int i = 0; i < K::batches; ++i) queue_[i] = i + 1 < K::batches ? queue_[(i + 1) % K::batches] : incoming_;
  }
  /// It comes round again for the next link.
  UPFUSE_INLINE Packed<K, L, T> next() {
    incoming_ = queue_[0];
    finish();
    return incoming_;
  }

 private:
  Packed<K, L, T> queue_[K::batches] = {}, incoming_;
};

/// A thread's share of one batch of a link's rows. Of each 64 rows it has two, which lie 8 apart.
template <class K, int L>
class LinkRows {
  using M = ChainMemory<K>;
  using Operand = typename K::Operand;
  static constexpr Link kLink = K::links[L];
  static constexpr int kRows = K::batch_rows / 32, kColumns = kLink.columns / 4, kVector = kLink.vector;
  static constexpr bool kIsPadded = kLink.outputs < kLink.columns;
  /// The longest run of a piece that lies wholly inside or outside the outputs.
  static constexpr int kRun = smaller(kLink.outputs & -kLink.outputs, kVector);

 public:
  UPFUSE_INLINE LinkRows(ChainMultiplier<K>& worker, int batch, u32 lane)
      : worker_(worker), batch_(batch), lane_(lane) {}

  /// Starts to load a channels-last tensor, which then arrives during the multiplies.
  template <class Address>
  UPFUSE_INLINE auto fetch(const Address& address) const {
    Packed<K, L, Operand> held;
    for_each_piece([&](const Spot& at) { held.keep(at, load_global<kVector * sizeof(Operand)>(address(at))); });
    return held;
  }

  template <int F>
  UPFUSE_INLINE auto take(Constant<F>) const {
    constexpr Fill fill = K::fills[F];
    Packed<K, L, Operand> held;
    worker_.template wait_for_fill<F>(batch_);
    for_each_piece(
        [&](const Spot& at) { held.keep(at, load_shared<kVector * sizeof(Operand)>(in_fill(fill.at, at))); });
    if constexpr (fill.last_reader == L) arrive_as_warp(M::freed(F), batch_ == K::batches - 1);
    return held;
  }

  /// Of the values that `keep_per_channel` has put there.
  static UPFUSE_INLINE float per_channel(int place, const Spot& at) {
    constexpr int kCount = smaller(kRun, 4);
    const u32 first = shared_memory() + place + 4 * (at.c_first + at.c_lane / kCount * kCount);
    return as_float(load_unchanging<4 * kCount>(first).word[at.c_lane % kCount]);
  }

  template <class Bias>
  UPFUSE_INLINE void multiply(const Bias& bias) {
#pragma unroll
    for (int i = 0; i < kRows * kColumns; ++i) sum(i / kColumns, i % kColumns) = bias(spot(0, i % kColumns));
    worker_.template multiply<L>(sums_, batch_);
  }

  /// Each of the epilogue's results goes to its sink.
  template <class Epilogue, class... Sinks>
  UPFUSE_INLINE void finish(const Epilogue& epilogue, Sinks&&... sinks) {
    for_each_piece([&](const Spot& first) UPFUSE_INLINED {
      float values[sizeof...(Sinks)][kVector];
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const auto results = epilogue(spot(first.row, first.column + i), sum(first.row, first.column + i));
#pragma unroll
        for (int sink = 0; sink < int(sizeof...(Sinks)); ++sink)
          values[sink][i] = has_channel(first.column + i) ? results.value[sink] : 0.0f;
      }
      int sink = 0;
      (sinks.put(first, values[sink++]), ...);
    });
    (sinks.finish(), ...);
  }

  template <int F>
  struct FillSink {
    const LinkRows& rows;

    UPFUSE_INLINE void put(const Spot& first, const float (&values)[kVector]) const {
      constexpr Fill fill = K::fills[F];
      store_shared(rows.in_fill(fill.at, first),
                   fill.is_operand ? pack_operands<Operand>(values) : pack<Operand>(values));
    }
    UPFUSE_INLINE void finish() const {
      publish_shared();
      arrive_as_warp(M::filled(F, rows.batch_));
    }
  };
  template <int F>
  UPFUSE_INLINE FillSink<F> fill(Constant<F>) const {
    constexpr int kPrevious = K::fills[F].previous;
    if (batch_ == 0) barrier_wait(M::freed(kPrevious), worker_.lap ^ (kPrevious >= F));
    return {*this};
  }

  template <int Count, class Address>
  struct TensorSink {
    const LinkRows& rows;
    Address address;

    UPFUSE_INLINE void put(const Spot& first, const float (&values)[kVector]) const {
      const int row = rows.row(first.row);
      const bool inside = ChainTile<K>::is_useful(row) & rows.size().holds(rows.pixel(row));
#pragma unroll
      for (int i = 0; i < kVector; i += Count) {
        upfuse::store<Count>(address(rows.spot(first.row, first.column + i)),
                             inside & rows.has_channel(first.column + i), [&](int lane) { return values[i + lane]; });
      }
    }
    UPFUSE_INLINE void finish() const {}
  };
  /// Stores `Count` channels at a time.
  template <int Count, class Address>
  UPFUSE_INLINE TensorSink<Count, Address> store(Constant<Count>, const Address& address) const {
    return {*this, address};
  }

 private:
  UPFUSE_INLINE float& sum(int own_row, int column) {
    return sums_[own_row / 2][column / 2 * 4 + own_row % 2 * 2 + column % 2];
  }
  UPFUSE_INLINE int row(int own_row) const {
    const u32 product = worker_.product(batch_, own_row / 2), within = worker_.warp * 16 + lane_ / 4 + own_row % 2 * 8;
    return (product / kLink.phases * 64 + within) * kLink.phases + product % kLink.phases;
  }
  static UPFUSE_INLINE int step_of(int column) { return column / kVector * 4 * kVector + column % kVector; }
  UPFUSE_INLINE int channel(int column) const { return lane_ % 4 * kVector + step_of(column); }
  UPFUSE_INLINE bool has_channel(int column) const {
    return step_of(column) + 3 * kVector < kLink.outputs || channel(column - column % kRun) < kLink.outputs;
  }
  UPFUSE_INLINE Int3 pixel(int of_row) const { return worker_.tile.origin + ChainTile<K>::place(of_row); }
  UPFUSE_INLINE Int3 size() const { return worker_.template size_of_link<L>(); }

  /// Moved inside the tensor where it would lie outside, so that loading there is always safe.
  UPFUSE_INLINE Spot spot(int own_row, int column) const {
    const Int3 p = pixel(row(own_row)), last = size() - Int3{1, 1, 1};
    const int lane = column % kRun, first = has_channel(column) ? channel(column - lane) : 0;
    return {worker_.tile.n,
            first + lane,
            smaller(p.d, last.d),
            clip(p.h, 0, last.h),
            clip(p.w, 0, last.w),
            kIsPadded ? 0 : step_of(column),
            first,
            lane,
            0,
            0,
            own_row,
            0,
            column};
  }

  UPFUSE_INLINE u32 in_fill(int at, const Spot& first) const {
    return M::in_fill(at, channel(0) * sizeof(Operand), row(first.row)) +
           step_of(first.column) * int(sizeof(Operand)) * K::fill_rows;
  }

  /// Pieces with the same channels follow each other, so that values for each channel are soon done with.
  template <class Body>
  UPFUSE_INLINE void for_each_piece(const Body& body) const {
#pragma unroll
    for (int i = 0; i < kRows * kColumns / kVector; ++i) body(spot(i % kRows, i / kRows * kVector));
  }

  ChainMultiplier<K>& worker_;
  int batch_;
  u32 lane_;
  typename ChainMultiplier<K>::template Sums<kLink.columns> sums_;
};

}  // namespace upfuse
