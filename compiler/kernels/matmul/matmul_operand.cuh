#pragma once

// The operands of a matrix product: how their tiles reach shared memory, and three ways to multiply them there.

#include "mma.cuh"
#include "pipeline.cuh"

namespace upfuse {

/// An operand has an outer axis, which the result keeps, and a depth, which is summed over. In shared memory a tile of
/// it is swizzled lines of 128 bytes.
struct OperandTile {
  int outer, depth;
  /// A line runs along the depth. In a transposed tile it runs along the outer axis, and each 64 of that are a panel.
  bool is_transposed;
  /// In memory the lines adjoin, and not the elements of one.
  bool is_gathered;
  /// A line's axis is whole units of 16 bytes.
  bool has_whole_units;
  /// Those are stored as the tensor cores take them, and come by cp.async.
  bool is_async;
};

constexpr int kLineBytes = 128, kLineUnits = 8;

UPFUSE_INLINE u32 unit_at(u32 tile, u32 line, u32 unit) { return tile + line * kLineBytes + (unit ^ line % 8) * 16; }

/// `Operand` has the `tile`, the sizes `outer(k)` and `depth(k)`, and for tensor copies `corner` and `map`.
template <class Operand, class K>
UPFUSE_INLINE void load_tile(const K& k, u32 target, u32 filled, Int3 batch, int outer, int depth) {
  using T = typename K::Operand;
  constexpr OperandTile kTile = Operand::tile;
  constexpr int kVector = 16 / sizeof(T), kLineElements = kLineUnits * kVector;
  constexpr int kLines = kTile.is_transposed ? kTile.depth : kTile.outer;
  constexpr int kPanels = kTile.is_transposed ? kTile.outer / kLineElements : 1;
  const int first_line = kTile.is_transposed ? depth : outer, first = kTile.is_transposed ? outer : depth;
  if constexpr (K::copies_tensors) {
    barrier_expect(filled, kPanels * kLines * kLineBytes);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      load_box(target + panel * kLines * kLineBytes, Operand::map(k),
               Operand::corner(batch, first_line, first + panel * kLineElements), filled);
    }
  } else {
    constexpr int kLoaders = K::threads - K::consumers * K::warps * 32;
    constexpr int kRounds = kPanels * kLines * kLineUnits / kLoaders;
    // The loads of a batch are in flight together.
    constexpr int kBatch = kRounds % K::units_in_flight == 0 ? K::units_in_flight : 2;
    const int lines = kTile.is_transposed ? Operand::depth(k) : Operand::outer(k);
    const int length = kTile.is_transposed ? Operand::outer(k) : Operand::depth(k);
#pragma unroll 1
    for (int round = 0; round < kRounds; round += kBatch) {
      Words<16> units[kBatch];
      u32 places[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const u32 index = (round + i) * kLoaders + u32(thread_index()) % kLoaders;
        const u32 panel = index / (kLines * kLineUnits);
        const u32 line = (kTile.is_gathered ? index : index / kLineUnits) % kLines;
        const u32 unit = (kTile.is_gathered ? index / kLines : index) % kLineUnits;
        const int start = first + panel * kLineElements + unit * kVector, own_line = first_line + line;
        places[i] = unit_at(target, panel * kLines + line, unit);
        if constexpr (kTile.is_async) {
          copy_16_bytes_async(
              places[i], k.address(Operand(), batch, smaller(own_line, lines - 1), smaller(start, length - kVector)),
              own_line < lines && start < length);
          continue;
        }
        float values[kVector];
#pragma unroll
        for (int lane = 0; lane < kVector; ++lane) {
          const int inside = smaller(own_line, lines - 1);
          const float value = kTile.has_whole_units
                                  ? k.element(Operand(), batch, inside, smaller(start, length - kVector), lane)
                                  : k.element(Operand(), batch, inside, smaller(start + lane, length - 1), 0);
          values[lane] = kTile.has_whole_units || start + lane < length ? value : 0.0f;
        }
        units[i] = K::uses_tensor_cores ? pack_operands<T>(values) : pack<T>(values);
#pragma unroll
        for (u32& word : units[i].word) word = own_line < lines && start < length ? word : 0;
      }
#pragma unroll
      for (int i = 0; i < kBatch && !kTile.is_async; ++i) store_shared(places[i], units[i]);
    }
    if constexpr (K::uses_wgmma) proxy_fence();
    kTile.is_async ? barrier_arrive_after_copies(filled) : barrier_arrive(filled, true);
  }
}

// Each `start` adds the product of 64 lines at `left`, from `first_unit` on, and the tile at `right` to the sums.

template <class T>
struct MultiplyByWgmma : Wgmma {
  template <OperandTile Right>
  static UPFUSE_INLINE void start(float* sums, u32 left, int first_unit, u32 right) {
    warpgroup_fence();
#pragma unroll
    for (int unit = 0; unit < Right.depth * int(sizeof(T)) / 16; unit += 2) {
      u64 matrix = swizzled_matrix<kLineBytes, 8>(right, unit * (Right.is_transposed ? 8 * kLineBytes : 16));
      // The distance of the panels takes the place of a 1.
      if constexpr (Right.is_transposed) matrix += u64(Right.depth * kLineBytes / 16 - 1) << 16;
      WarpgroupMultiply<T, Right.outer>::template run<Right.is_transposed>(
          sums, swizzled_matrix<kLineBytes, 8>(left, (first_unit + unit) * 16), matrix);
    }
    warpgroup_commit();
  }
};

template <class T>
struct MultiplyByMma : MmaSync {
  template <OperandTile Right>
  static UPFUSE_INLINE void start(float* sums, u32 left, int first_unit, u32 right) {
    const u32 lane = lane_index(), warp = u32(thread_index()) / 32 % 4;
#pragma unroll
    for (int unit = 0; unit < Right.depth * int(sizeof(T)) / 16; unit += 2) {
      const Words<16> a = load_matrices<4>(unit_at(left, warp * 16 + lane % 16, first_unit + unit + lane / 16));
      const u32 own = Right.is_transposed ? right + unit * 8 * kLineBytes
                                          : unit_at(right, lane / 16 * 8 + lane % 8, unit + lane / 8 % 2);
#pragma unroll
      for (int column = 0; column < Right.outer; column += 16) {
        const Words<16> b = Right.is_transposed ? load_transposed(unit_at(own, lane % 16, column % 64 / 8 + lane / 16) +
                                                                  column / 64 * Right.depth * kLineBytes)
                                                : load_matrices<4>(own + column * kLineBytes);
        warp_multiply<T>(sums + column / 2, a, b.word[0], b.word[1]);
        warp_multiply<T>(sums + column / 2 + 4, a, b.word[2], b.word[3]);
      }
    }
  }
};

/// Without tensor cores, but with the sums where they would leave them.
template <class T>
struct MultiplyByFma : MmaSync {
  template <OperandTile Right>
  static UPFUSE_INLINE void start(float* sums, u32 left, int first_unit, u32 right) {
    const u32 lane = lane_index(), row = accumulator_row(u32(thread_index()) / 32 % 4, lane, 0);
#pragma unroll 1
    for (int unit = 0; unit < Right.depth / 4; ++unit) {
      const u32 own = unit_at(left, row, first_unit + unit);
      const Words<16> a[] = {load_shared<16>(own), load_shared<16>(own + 8 * kLineBytes)};
#pragma unroll
      for (int column = 0; column < Right.outer / 4; ++column) {
        const Words<16> b =
            load_shared<16>(unit_at(right, lane % 4 * 2 + column % 2, unit) + column / 2 * 8 * kLineBytes);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          float& sum = sums[accumulator_index(i % 2, column)];
          sum = fmaf(as_float(a[i % 2].word[i / 2]), as_float(b.word[i / 2]), sum);
        }
      }
    }
  }
};

}  // namespace upfuse
