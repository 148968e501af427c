#pragma once

// A batch of a layer's rows as an epilogue sees it, and the sink through which it reaches later layers.

#include "chain_multiplier.cuh"
#include "epilogue.cuh"
#include "on_chip.cuh"

namespace upfuse {

/// Of each 64 rows a thread has two, and of those runs of `kVector` channels.
template <class K, int L>
class Batch {
  using Memory = Intermediates<K>;
  using Operand = typename K::Operand;
  static constexpr Layer kLayer = K::layers[L];

 public:
  static constexpr Int3 kPhases = {1, 1, 1};
  static constexpr int kRows = K::batch_rows / 32, kLanes = 4, kColumns = kLayer.columns / kLanes;
  static constexpr int kVector = kLayer.vector, kChannelSpan = kLayer.outputs;
  static constexpr bool kPacesStores = false, kStreamsOutput = false;

  UPFUSE_INLINE Batch(ChainMultiplier<K>& consumer, int batch, u32 lane)
      : consumer_(consumer), batch_(batch), lane_(lane) {}

  /// Starts to load a channels-last tensor, which then arrives during the multiplies.
  template <class Address>
  UPFUSE_INLINE auto fetch(const Address& address) const {
    Packed<Batch, Operand> held;
    for_each_run(*this, [&](const Spot& at) { held.keep(at, load_global<kVector * sizeof(Operand)>(address(at))); });
    return held;
  }

  /// Of the values that `keep_per_channel` has put there.
  static UPFUSE_INLINE float per_channel(int place, const Spot& at) {
    constexpr int kCount = smaller(kRun, 4);
    const u32 first = shared_memory() + place + 4 * (at.c_first + at.c_lane / kCount * kCount);
    return as_float(load_unchanging<4 * kCount>(first).word[at.c_lane % kCount]);
  }

  template <class Bias>
  UPFUSE_INLINE auto multiply(const Bias& bias) const {
    typename ChainMultiplier<K>::template Sums<kLayer.columns> sums;
    const auto sum = [&](int row, int, int column) -> float& {
      return sums[row / 2][accumulator_index(row % 2, column)];
    };
    const auto bias_of = [&](int column) { return bias(spot<Whole>(0, 0, column)); };
    // ptxas would shuffle and spill mma.sync's sums in the main loop if several started from one value.
    Fragment<Batch>::of(
        [&](int row, int, int column) { return sum(row, 0, column) = K::uses_wgmma ? bias_of(column) : 0; });
    consumer_.template multiply<L>(sums, batch_);
    return Fragment<Batch>::of(
        [&](int row, int, int column) { return sum(row, 0, column) + (K::uses_wgmma ? -0.0f : bias_of(column)); });
  }

  template <int I>
  UPFUSE_INLINE auto load_intermediate(Constant<I>) const {
    constexpr Intermediate own = K::intermediates[I];
    Packed<Batch, Operand> held;
    consumer_.template wait_for_intermediate<I>(batch_);
    for_each_run(*this,
                 [&](const Spot& at) { held.keep(at, load_shared<kVector * sizeof(Operand)>(address(own.at, at))); });
    if constexpr (own.last_reader == L) arrive_as_warp<K>(Memory::freed(I), batch_ == K::batches - 1);
    return held;
  }

  template <int I, class Value>
  UPFUSE_INLINE void store_intermediate(Constant<I>, const Value& value) const {
    constexpr int kPrevious = K::intermediates[I].previous, kAt = K::intermediates[I].at;
    constexpr bool kIsOperand = K::intermediates[I].is_operand;
    if (batch_ == 0) barrier_wait(Memory::freed(kPrevious), consumer_.parity ^ (kPrevious >= I));
    compute_runs(*this, value, [&](const Spot& first, const auto& values) {
      store_shared(address(kAt, first), kIsOperand ? pack_operands<Operand>(values) : pack<Operand>(values));
    });
    if constexpr (K::uses_wgmma) proxy_fence();
    arrive_as_warp<K>(Memory::filled(I, batch_));
  }

  static UPFUSE_INLINE int channel_distance(int column) { return distance_in_runs<kLanes, kVector>(column); }
  UPFUSE_INLINE int channel(int column) const { return lane_ % kLanes * kVector + channel_distance(column); }
  UPFUSE_INLINE bool has_channel(int column) const {
    return channel_distance(column) + 3 * kVector < kLayer.outputs || channel(column - column % kRun) < kLayer.outputs;
  }

  UPFUSE_INLINE int sample(int) const { return consumer_.tile.n; }
  template <class Level>
  UPFUSE_INLINE Int3 size() const {
    return consumer_.template size_of_layer<L>();
  }
  template <class Level>
  static UPFUSE_INLINE Int3 phase_distance(int) {
    return {};
  }
  template <class Level>
  UPFUSE_INLINE Int3 pixel(int row, int) const {
    return consumer_.tile.origin + ChainTile<K>::place(tile_row(row));
  }
  template <class Level>
  UPFUSE_INLINE bool has_pixel(int row, int) const {
    return ChainTile<K>::is_useful(tile_row(row)) & size<Level>().holds(pixel<Level>(row, 0));
  }

  template <class Level>
  UPFUSE_INLINE Spot spot(int row, int, int column) const {
    const Int3 p = pixel<Level>(row, 0), last = size<Level>() - Int3{1, 1, 1};
    const int lane = column % kRun, c = has_channel(column) ? channel(column - lane) : 0;
    const int c_step = kLayer.outputs < kLayer.columns ? lane : channel_distance(column);
    const int h = clip(p.h, 0, last.h), w = clip(p.w, 0, last.w);
    return {sample(row), c + lane, smaller(p.d, last.d), h, w, c_step, c, lane, w, 0, row, 0, column};
  }

 private:
  /// The longest part of a run that lies wholly inside or outside the outputs.
  static constexpr int kRun = smaller(kLayer.outputs & -kLayer.outputs, kVector);

  UPFUSE_INLINE int tile_row(int row) const {
    const u32 product = consumer_.product(batch_, row / 2);
    return (product / kLayer.phases * 64 + accumulator_row(consumer_.warp, lane_, row % 2)) * kLayer.phases +
           product % kLayer.phases;
  }

  UPFUSE_INLINE u32 address(int at, const Spot& first) const {
    return Memory::address(at, channel(0) * sizeof(Operand), tile_row(first.row)) +
           channel_distance(first.column) * int(sizeof(Operand)) * K::intermediate_rows;
  }

  ChainMultiplier<K>& consumer_;
  int batch_;
  u32 lane_;
};

}  // namespace upfuse
