#pragma once

// Everything that needs a GPU. The tests replace this file with one that runs on the host.
// Shared memory is addressed by 32-bit numbers.

#include "basics.cuh"

namespace upfuse {

UPFUSE_INLINE int thread_index() { return threadIdx.x; }
UPFUSE_INLINE int block_index() { return blockIdx.x; }
UPFUSE_INLINE int block_count() { return gridDim.x; }

/// Hides a value from the optimiser. Left alone, it computes ahead of a loop all that it can, and spills it.
UPFUSE_INLINE u32 opaque(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// Keeps the optimiser from reordering the sum that makes `base`, so that constant steps from it cost no registers.
template <class T>
UPFUSE_INLINE T* anchored(T* base) {
  asm("" : "+l"(base));
  return base;
}

// Scalar arithmetic

UPFUSE_INLINE float as_float(u32 bits) { return __uint_as_float(bits); }
UPFUSE_INLINE u32 as_bits(float value) { return __float_as_uint(value); }

/// Unlike `?:`, never a branch, which would keep the loads and arithmetic of neighbouring elements from overlapping.
UPFUSE_INLINE float choose(bool condition, float yes, float no) {
  asm("{ .reg .pred p; setp.ne.b32 p, %2, 0; selp.f32 %0, %0, %1, p; }" : "+f"(yes) : "f"(no), "r"(int(condition)));
  return yes;
}

#define UPFUSE_UNARY(name, instruction)    \
  UPFUSE_INLINE float name(float x) {      \
    asm(instruction " %0, %0;" : "+f"(x)); \
    return x;                              \
  }
#define UPFUSE_BINARY(name, instruction)                \
  UPFUSE_INLINE float name(float x, float y) {          \
    asm(instruction " %0, %0, %1;" : "+f"(x) : "f"(y)); \
    return x;                                           \
  }
// Unlike fminf and fmaxf, these keep NaN.
UPFUSE_BINARY(minimum, "min.NaN.f32")
UPFUSE_BINARY(maximum, "max.NaN.f32")
// Within 2 units in the last place over the whole range.
UPFUSE_BINARY(divide, "div.full.f32")
UPFUSE_UNARY(square_root, "sqrt.approx.f32")
UPFUSE_UNARY(reciprocal_root, "rsqrt.approx.f32")
// One instruction each, as exact as those above, but subnormal numbers count as 0.
UPFUSE_UNARY(fast_exp2, "ex2.approx.ftz.f32")
UPFUSE_UNARY(fast_reciprocal, "rcp.approx.ftz.f32")
// Off by about 5e-7, and by the rounding of the angle to a number of turns.
UPFUSE_UNARY(fast_sine, "sin.approx.ftz.f32")
#undef UPFUSE_UNARY
#undef UPFUSE_BINARY

/// `a += p * b`, then `b = a + q * b`, in their own registers: else ptxas moves a wgmma's sums, and spills.
UPFUSE_INLINE void mix_in_place(float& a, float& b, float p, float q) {
  asm volatile("fma.rn.f32 %0, %1, %2, %0; fma.rn.f32 %1, %1, %3, %0;" : "+f"(a), "+f"(b) : "f"(p), "f"(q));
}

UPFUSE_INLINE u32 round_to_tf32(float value) {
  u32 bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
  return bits;
}

/// Two 16-bit numbers in a word, `low` first in memory.
template <class T>
UPFUSE_INLINE u32 pack_pair(float low, float high) {
  u32 bits;
  if constexpr (is_same<T, float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}

UPFUSE_INLINE float widen(float16 value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}

// Memory

#define UPFUSE_LOAD(name, statement, instruction, Address, constraint)                               \
  template <int Bytes>                                                                               \
  UPFUSE_INLINE Words<Bytes> name(Address at) {                                                      \
    Words<Bytes> data;                                                                               \
    u32* w = data.word;                                                                              \
    if constexpr (Bytes == 2) statement(instruction ".u16 %0, [%1];" : "=r"(w[0]) : constraint(at)); \
    if constexpr (Bytes == 4) statement(instruction ".b32 %0, [%1];" : "=r"(w[0]) : constraint(at)); \
    if constexpr (Bytes == 8)                                                                        \
      statement(instruction ".v2.b32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : constraint(at));    \
    if constexpr (Bytes == 16)                                                                       \
      statement(instruction ".v4.b32 {%0, %1, %2, %3}, [%4];" : UPFUSE_4("=r", w) : constraint(at)); \
    return data;                                                                                     \
  }
#define UPFUSE_4(constraint, w) constraint(w[0]), constraint(w[1]), constraint(w[2]), constraint(w[3])
// Not volatile, so that repeated loads become one.
// A miss fetches 256 bytes, which neighbouring threads want anyway and DRAM gives faster than small pieces.
UPFUSE_LOAD(load_global, asm, "ld.global.L2::256B", const void*, "l")
// ptxas may move this one ahead of stores and waits. It is for what nothing changes from the kernel's launch on, and
// the kernel ahead may still be running then: so only for the constants of `bind`.
UPFUSE_LOAD(load_read_only, asm, "ld.global.nc.L2::256B", const void*, "l")
UPFUSE_LOAD(load_shared, asm volatile, "ld.shared", u32, "r")
// Repeated loads become one. The address must depend on something `opaque` that follows the last write.
UPFUSE_LOAD(load_unchanging, asm, "ld.shared", u32, "r")
#undef UPFUSE_LOAD

/// Zeros unless `condition`, which is a predicate of the instruction.
template <int Bytes>
UPFUSE_INLINE Words<Bytes> load_global(const void* address, bool condition) {
  Words<Bytes> data{};
  u32* w = data.word;
#define UPFUSE_LOAD_AS(instruction, predicate, ...)                                              \
  asm("{ .reg .pred p; setp.ne.b32 p, " predicate ", 0; @p ld.global.L2::256B" instruction "; }" \
      : __VA_ARGS__                                                                              \
      : "l"(address), "r"(int(condition)))
  if constexpr (Bytes == 2) UPFUSE_LOAD_AS(".u16 %0, [%1]", "%2", "+r"(w[0]));
  if constexpr (Bytes == 4) UPFUSE_LOAD_AS(".b32 %0, [%1]", "%2", "+r"(w[0]));
  if constexpr (Bytes == 8) UPFUSE_LOAD_AS(".v2.b32 {%0, %1}, [%2]", "%3", "+r"(w[0]), "+r"(w[1]));
  if constexpr (Bytes == 16) UPFUSE_LOAD_AS(".v4.b32 {%0, %1, %2, %3}, [%4]", "%5", UPFUSE_4("+r", w));
#undef UPFUSE_LOAD_AS
  return data;
}

/// Zeros unless `condition`. Each quarter of a warp that loads nothing spares shared memory a cycle.
UPFUSE_INLINE Words<16> load_shared_if(u32 address, bool condition) {
  Words<16> data{};
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.shared.v4.b32 {%0, %1, %2, %3}, [%4]; }"
               : UPFUSE_4("+r", data.word)
               : "r"(address), "r"(int(condition)));
  return data;
}

UPFUSE_INLINE void prefetch_global(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// The condition is a predicate of the instruction: as a branch it would keep the arithmetic of neighbouring
// stores from overlapping.
#define UPFUSE_STORE(name, space, Address, constraint)                                                                \
  template <int Bytes>                                                                                                \
  UPFUSE_INLINE void name(Address address, Words<Bytes> data, bool condition = true) {                                \
    const u32* w = data.word;                                                                                         \
    if constexpr (Bytes == 2) UPFUSE_STORE_AS(space ".u16 [%0], %2", constraint, "r"(w[0]));                          \
    if constexpr (Bytes == 4) UPFUSE_STORE_AS(space ".b32 [%0], %2", constraint, "r"(w[0]));                          \
    if constexpr (Bytes == 8) UPFUSE_STORE_AS(space ".v2.b32 [%0], {%2, %3}", constraint, "r"(w[0]), "r"(w[1]));      \
    if constexpr (Bytes == 16) UPFUSE_STORE_AS(space ".v4.b32 [%0], {%2, %3, %4, %5}", constraint, UPFUSE_4("r", w)); \
  }
#define UPFUSE_STORE_AS(instruction, constraint, ...)                                                  \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p st." instruction "; }" ::constraint(address), \
               "r"(int(condition)), __VA_ARGS__)
UPFUSE_STORE(store_global, "global", void*, "l")
// Leaves the L2 cache first, which keeps the inputs there.
UPFUSE_STORE(store_streaming, "global.cs", void*, "l")
UPFUSE_STORE(store_shared, "shared", u32, "r")
#undef UPFUSE_STORE
#undef UPFUSE_STORE_AS

UPFUSE_INLINE u32 shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return u32(__cvta_generic_to_shared(memory));
}

// Between threads

UPFUSE_INLINE u32 shuffle(u32 value, int lane) { return __shfl_sync(~0u, value, lane); }
UPFUSE_INLINE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(~0u, value, mask); }
UPFUSE_INLINE void sync_warp() { __syncwarp(); }
UPFUSE_INLINE void sync_block() { __syncthreads(); }
/// A barrier among the `threads` threads that pass this `id`, from 1 to 15.
UPFUSE_INLINE void sync_threads(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// A barrier in shared memory completes a phase after `arrivals` arrivals, and starts the next.
UPFUSE_INLINE void barrier_init(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
UPFUSE_INLINE void barrier_arrive(u32 barrier, bool condition) {
  asm volatile(
      "{ .reg .pred p; .reg .b64 state; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(
          barrier),
      "r"(int(condition))
      : "memory");
}
/// Waits until the phase of this parity has completed.
UPFUSE_INLINE void barrier_wait(u32 barrier, u32 parity) {
#if __CUDA_ARCH__ >= 900
#define UPFUSE_POLL "try_wait"
#else
#define UPFUSE_POLL "test_wait"
#endif
  asm volatile("{ .reg .pred p; again: mbarrier." UPFUSE_POLL
               ".parity.shared.b64 p, [%0], %1; @!p bra again; }" ::"r"(barrier),
               "r"(parity)
               : "memory");
#undef UPFUSE_POLL
}

// Copies that run beside the thread

UPFUSE_INLINE void copy_16_bytes_async(u32 target, const void* source) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(source) : "memory");
}
/// Zeros unless `condition`.
UPFUSE_INLINE void copy_16_bytes_async(u32 target, const void* source, bool condition) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(condition ? 16 : 0)
               : "memory");
}
/// Counts as this thread's arrival, once its copies have landed.
UPFUSE_INLINE void barrier_arrive_after_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

// Bulk copies (sm_90 and later)

// On some later cards the cluster's form is a call into the driver.
#if __CUDA_ARCH__ >= 1000
#define UPFUSE_OWN_SHARED "shared::cta"
#else
#define UPFUSE_OWN_SHARED "shared::cluster"
#endif

/// Orders what this thread has done or seen in shared memory before later wgmmas and bulk copies.
UPFUSE_INLINE void proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
/// Counts as one arrival, once the bytes have landed.
UPFUSE_INLINE void bulk_load(u32 target, const void* source, u32 bytes, u32 barrier) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
      "cp.async.bulk." UPFUSE_OWN_SHARED ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
      "l"(source), "r"(bytes), "r"(barrier)
      : "memory");
}

/// Counts as one arrival, once tensor copies have brought that many bytes.
UPFUSE_INLINE void barrier_expect(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
/// What lies outside the tensor arrives as zeros.
UPFUSE_INLINE void load_box(u32 target, const TensorMap& map, BoxCorner at, u32 barrier) {
  asm volatile("cp.async.bulk.tensor.5d." UPFUSE_OWN_SHARED
               ".global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(target),
               "l"(&map), "r"(barrier), "r"(at.c), "r"(at.w), "r"(at.h), "r"(at.d), "r"(at.n)
               : "memory");
}
#undef UPFUSE_OWN_SHARED
/// What lies beyond the tensor's ends is dropped. No coordinate may be negative.
UPFUSE_INLINE void store_box(u32 source, const TensorMap& map, BoxCorner at) {
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5, %6}], [%0];" ::"r"(source),
               "l"(&map), "r"(at.c), "r"(at.w), "r"(at.h), "r"(at.d), "r"(at.n)
               : "memory");
}
UPFUSE_INLINE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
/// Waits until all but the last `Pending` groups have been read from shared memory.
template <int Pending>
UPFUSE_INLINE void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}
UPFUSE_INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Clusters (sm_90 and later)

/// Also shows the other blocks the barriers that this one has initialised.
UPFUSE_INLINE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
/// At the barrier that the cluster's block `rank` has in that place. An address that was only mapped on the condition
/// would keep its register through the whole kernel.
UPFUSE_INLINE void barrier_arrive_in_block(u32 rank, u32 barrier, bool condition) {
  asm volatile(
      "{ .reg .pred p; .reg .b32 far; setp.ne.b32 p, %2, 0; mapa.shared::cluster.u32 far, %1, %0;"
      "@p mbarrier.arrive.shared::cluster.b64 _, [far]; }" ::"r"(condition ? rank : 0),
      "r"(barrier), "r"(int(condition))
      : "memory");
}
/// The bytes land in each of the cluster's `blocks`, and count at each one's barrier.
UPFUSE_INLINE void bulk_load_to_cluster(u32 target, const void* source, u32 bytes, u32 barrier, int blocks) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
      "%4;" ::"r"(target),
      "l"(source), "r"(bytes), "r"(barrier), "h"(u16((1 << blocks) - 1))
      : "memory");
}

// Kernels that start early (sm_90 and later)

/// Lets the next kernel start as soon as there is room for it.
UPFUSE_INLINE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }
/// Waits until the kernel ahead has ended. The result is true, but only at run time: loads that depend on it cannot
/// be moved before the wait, as the optimiser otherwise may, which takes them for pure. It must not stand in a loop
/// with loads, since those that are the same in every round are moved ahead of the loop.
UPFUSE_INLINE bool wait_for_previous_kernel() {
  u32 multiprocessors = 1;
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; mov.u32 %0, %%nsmid;" : "=r"(multiprocessors)::"memory");
#endif
  return multiprocessors != 0;
}

// Tensor cores, a warp at a time

/// Loads `Count` matrices of 8 rows of 16 bytes. Lane 8i + r names row r of matrix i.
template <int Count>
UPFUSE_INLINE Words<4 * Count> load_matrices(u32 row) {
  Words<4 * Count> data;
  u32* w = data.word;
  if constexpr (Count == 2) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "r"(row));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : UPFUSE_4("=r", w) : "r"(row));
  }
  return data;
}

/// Four matrices of 8 x 8 16-bit numbers. Lane 8i + r names row r of matrix i, and the lanes hold its transpose: lane t
/// has column t / 4 of rows 2 (t % 4) and the next.
UPFUSE_INLINE Words<16> load_transposed(u32 row) {
  Words<16> data;
  u32* w = data.word;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : UPFUSE_4("=r", w) : "r"(row));
  return data;
}
/// From sm_90 on.
UPFUSE_INLINE void store_transposed(u32 row, Words<16> data) {
  const u32* w = data.word;
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), UPFUSE_4("r", w));
}

/// d[16 x 8] += a[16 x 32 bytes] * b[32 bytes x 8].
template <class T>
UPFUSE_INLINE void warp_multiply(float* d, Words<16> a, u32 b0, u32 b1) {
#define UPFUSE_MMA(shape, type)                                              \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : UPFUSE_4("+f", d)                                                    \
      : UPFUSE_4("r", a.word), "r"(b0), "r"(b1))
  if constexpr (is_same<T, float>) UPFUSE_MMA("m16n8k8", "tf32");
  if constexpr (is_same<T, float16>) UPFUSE_MMA("m16n8k16", "f16");
  if constexpr (is_same<T, bfloat16>) UPFUSE_MMA("m16n8k16", "bf16");
#undef UPFUSE_MMA
}

// Tensor cores, four warps at a time (sm_90a)

template <class Operand, int Columns>
struct WarpgroupMultiply;  // defined by the generated wgmma_shapes.cuh

UPFUSE_INLINE void warpgroup_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
UPFUSE_INLINE void warpgroup_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
UPFUSE_INLINE void warpgroup_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}
/// Keeps the compiler from moving a use of `value` across the fences and waits above.
UPFUSE_INLINE void pin(float& value) { asm volatile("" : "+f"(value)); }

template <int Registers>
UPFUSE_INLINE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
UPFUSE_INLINE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

}  // namespace upfuse
