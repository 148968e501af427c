#pragma once

// Stands in for compiler/device/primitives.cuh, so that generated kernels run on the host.

#define __device__
#define __global__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(threads, blocks)

#include "basics.cuh"
#include "machine.h"

// Declared here because <math.h> takes longer to compile than a kernel.
extern "C" float fabsf(float), fminf(float, float), fmaxf(float, float), fmaf(float, float, float), powf(float, float),
    sqrtf(float), expf(float), exp2f(float), expm1f(float), logf(float), log1pf(float), tanhf(float), erff(float),
    sinf(float), cosf(float), rintf(float), floorf(float);

template <class Arguments>
void call_with(void (*kernel)(Arguments), const void* arguments) {
  kernel(*static_cast<const Arguments*>(arguments));
}

namespace upfuse {

template <class T>
constexpr HostOperand kOperand = is_same<T, float>     ? kHostTf32
                                 : is_same<T, float16> ? kHostFloat16
                                                       : kHostBFloat16;

inline int thread_index() { return host_thread(); }
inline int block_index() { return host_block(); }
inline int block_count() { return host_blocks(); }

inline u32 opaque(u32 value) { return value; }
template <class T>
T* anchored(T* base) {
  return base;
}
inline float as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
inline u32 as_bits(float value) { return __builtin_bit_cast(u32, value); }
inline float choose(bool condition, float yes, float no) { return condition ? yes : no; }
inline float minimum(float x, float y) { return x != x || x < y ? x : y; }
inline float maximum(float x, float y) { return x != x || x > y ? x : y; }
inline float divide(float x, float y) { return x / y; }
inline float square_root(float x) { return sqrtf(x); }
inline float reciprocal_root(float x) { return 1 / sqrtf(x); }
inline float flushed(float x) { return fabsf(x) < 0x1p-126f ? x * 0 : x; }
inline float fast_exp2(float x) { return flushed(exp2f(x)); }
inline float fast_reciprocal(float x) { return flushed(1 / flushed(x)); }
inline float fast_sine(float x) {
  const float turns = x * 0.159154943f;
  return sinf((turns - rintf(turns)) * 6.28318531f);
}
inline void mix_in_place(float& a, float& b, float p, float q) {
  a += p * b;
  b = a + q * b;
}

inline u32 round_to_tf32(float value) { return value != value ? 0x7fffe000u : (as_bits(value) + 0x1000) & ~0x1fffu; }
template <class T>
u32 pack_pair(float low, float high) {
  return host_narrow(kOperand<T>, low) | host_narrow(kOperand<T>, high) << 16;
}
inline float widen(float16 value) { return host_widen(kHostFloat16, value.bits); }

template <int Bytes>
Words<Bytes> read_words(const void* address) {
  Words<Bytes> data{};
  __builtin_memcpy(&data, address, Bytes);
  return data;
}
template <int Bytes>
Words<Bytes> load_global(const void* address) {
  host_check_global(address, Bytes, false);
  return read_words<Bytes>(address);
}
template <int Bytes>
Words<Bytes> load_read_only(const void* address) {
  host_check_constant(address);
  return load_global<Bytes>(address);
}
template <int Bytes>
Words<Bytes> load_global(const void* address, bool condition) {
  return condition ? load_global<Bytes>(address) : Words<Bytes>{};
}
template <int Bytes>
Words<Bytes> load_shared(u32 address) {
  return read_words<Bytes>(host_shared(address, Bytes));
}
template <int Bytes>
Words<Bytes> load_unchanging(u32 address) {
  return load_shared<Bytes>(address);
}
inline void prefetch_global(const void* address) { host_check_global(address, 1, false); }
template <int Bytes>
void store_global(void* address, Words<Bytes> data, bool condition = true) {
  if (!condition) return;
  host_check_global(address, Bytes, true);
  __builtin_memcpy(address, &data, Bytes);
}
template <int Bytes>
void store_streaming(void* address, Words<Bytes> data, bool condition = true) {
  store_global(address, data, condition);
}
template <int Bytes>
void store_shared(u32 address, Words<Bytes> data, bool condition = true) {
  if (condition) __builtin_memcpy(host_shared_to_write(address, Bytes), &data, Bytes);
}
inline u32 shared_memory() { return host_shared_start(); }

inline u32 shuffle(u32 value, int lane) { return host_exchange(&value, 1)[lane % 32 * 8]; }
inline float shuffle_xor(float value, int mask) { return as_float(shuffle(as_bits(value), thread_index() ^ mask)); }
inline void sync_warp() { host_exchange(nullptr, 0); }
inline void sync_block() { host_sync(0, 0); }
inline void sync_threads(int id, int threads) { host_sync(id, threads); }
inline void barrier_init(u32 barrier, int arrivals) { host_barrier_init(barrier, arrivals); }
inline void barrier_arrive(u32 barrier, bool condition) {
  if (condition) host_barrier_arrive(barrier);
}
inline void barrier_wait(u32 barrier, u32 parity) { host_barrier_wait(barrier, parity); }

inline Words<16> load_shared_if(u32 address, bool condition) {
  return condition ? load_shared<16>(address) : Words<16>{};
}

// Loads land at once, which is the worst time for a reader that still needs the old contents.
inline void copy_16_bytes_async(u32 target, const void* source) { store_shared(target, load_global<16>(source)); }
inline void copy_16_bytes_async(u32 target, const void* source, bool condition) {
  const Words<16> data = load_global<16>(source);
  store_shared(target, condition ? data : Words<16>{});
}
inline void barrier_arrive_after_copies(u32 barrier) { host_barrier_arrive(barrier); }
inline void proxy_fence() { host_proxy_fence(); }
inline void bulk_load(u32 target, const void* source, u32 bytes, u32 barrier) {
  host_check_global(source, bytes, false);
  __builtin_memcpy(host_shared(target, bytes), source, bytes);
  host_barrier_arrive(barrier);
}

inline void barrier_expect(u32 barrier, u32 bytes) { host_barrier_expect(barrier, bytes); }
inline void load_box(u32 target, const TensorMap& map, BoxCorner at, u32 barrier) {
  host_load_box(target, &map, &at.c, barrier);
}
inline void store_box(u32 source, const TensorMap& map, BoxCorner at) { host_queue_store_box(source, &map, &at.c); }
inline void commit_stores() { host_commit(); }
template <int Pending>
void wait_for_stores() {
  host_wait(Pending);
}
inline void prefetch_map(const TensorMap&) {}
inline void sync_cluster() { host_sync_cluster(); }
inline void barrier_arrive_in_block(u32 rank, u32 barrier, bool condition) {
  if (condition) host_barrier_arrive_in_block(rank, barrier);
}
inline void bulk_load_to_cluster(u32 target, const void* source, u32 bytes, u32 barrier, int blocks) {
  for (int rank = 0; rank < blocks; ++rank) host_load_to_block(rank, target, source, bytes, barrier);
}
inline void let_next_kernel_start() {}
inline bool wait_for_previous_kernel() { return host_wait_for_previous_kernel(), true; }

/// This lane's element `pair` of matrix `i`, among the rows that the lanes name.
inline u32 transposed_place(const u32* rows, int i, int pair) {
  const int lane = thread_index() % 32;
  return rows[(8 * i + lane % 4 * 2 + pair) * 8] + lane / 4 * 2;
}
inline Words<16> load_transposed(u32 row) {
  const u32* rows = host_exchange(&row, 1);
  Words<16> data{};
  for (int i = 0; i < 8; ++i)
    data.word[i / 2] |= load_shared<2>(transposed_place(rows, i / 2, i % 2)).word[0] << i % 2 * 16;
  return data;
}
inline void store_transposed(u32 row, Words<16> data) {
  const u32* rows = host_exchange(&row, 1);
  for (int i = 0; i < 8; ++i) store_shared<2>(transposed_place(rows, i / 2, i % 2), {data.word[i / 2] >> i % 2 * 16});
}

template <int Count>
Words<4 * Count> load_matrices(u32 row) {
  const u32* rows = host_exchange(&row, 1);
  const int lane = thread_index() % 32;
  Words<4 * Count> data;
  for (int i = 0; i < Count; ++i) data.word[i] = load_shared<16>(rows[(8 * i + lane / 4) * 8]).word[lane % 4];
  return data;
}
template <class T>
void warp_multiply(float* d, Words<16> a, u32 b0, u32 b1) {
  const u32 own[] = {a.word[0], a.word[1], a.word[2], a.word[3], b0, b1};
  host_warp_multiply(kOperand<T>, d, host_exchange(own, 6));
}

template <class Operand, int Columns>
struct WarpgroupMultiply;

inline void warpgroup_fence() { sync_warp(); }
inline void warpgroup_commit() { host_commit(); }
template <int Pending>
void warpgroup_wait() {
  host_wait(Pending);
  sync_warp();
}
inline void pin(float&) {}
template <int Registers>
void take_registers() {}
template <int Registers>
void give_up_registers() {}

}  // namespace upfuse
