#pragma once

// What a kernel compiled for the host calls in place of the hardware. Shared by both sides, so it includes nothing.

#define UPFUSE_HOST_CALL extern "C" __attribute__((visibility("default")))

enum HostOperand { kHostTf32, kHostFloat16, kHostBFloat16 };

UPFUSE_HOST_CALL int host_thread();
UPFUSE_HOST_CALL int host_block();
UPFUSE_HOST_CALL int host_blocks();

/// Both check bounds and alignment.
UPFUSE_HOST_CALL void* host_shared(unsigned address, unsigned bytes);
UPFUSE_HOST_CALL void host_check_global(const void* address, unsigned bytes, bool writes);
/// Only a constant is sure not to change while a kernel that starts early is launched.
UPFUSE_HOST_CALL void host_check_constant(const void* address);
UPFUSE_HOST_CALL unsigned host_shared_start();
/// A wgmma or a tensor copy may read these bytes only after the writer or the reader has passed a proxy fence.
UPFUSE_HOST_CALL void* host_shared_to_write(unsigned address, unsigned bytes);
UPFUSE_HOST_CALL void host_proxy_fence();
/// Before it, a kernel that starts early may touch only constants.
UPFUSE_HOST_CALL void host_wait_for_previous_kernel();

UPFUSE_HOST_CALL unsigned host_narrow(HostOperand type, float value);
UPFUSE_HOST_CALL float host_widen(HostOperand type, unsigned bits);

/// Every lane gives up to 8 words, and gets those of all lanes, 8 apart.
UPFUSE_HOST_CALL const unsigned* host_exchange(const unsigned* words, int count);
/// `threads` is 0 for the whole block.
UPFUSE_HOST_CALL void host_sync(int id, int threads);
UPFUSE_HOST_CALL void host_barrier_init(unsigned barrier, int arrivals);
UPFUSE_HOST_CALL void host_barrier_arrive(unsigned barrier);
UPFUSE_HOST_CALL void host_barrier_wait(unsigned barrier, unsigned parity);

UPFUSE_HOST_CALL void host_barrier_expect(unsigned barrier, unsigned bytes);
/// `corner` has five coordinates. A store runs as late as it may, like a wgmma.
UPFUSE_HOST_CALL void host_load_box(unsigned target, const void* map, const int* corner, unsigned barrier);
UPFUSE_HOST_CALL void host_queue_store_box(unsigned source, const void* map, const int* corner);

UPFUSE_HOST_CALL void host_sync_cluster();
/// Both fail if the other block has ended.
UPFUSE_HOST_CALL void host_barrier_arrive_in_block(unsigned rank, unsigned barrier);
UPFUSE_HOST_CALL void host_load_to_block(unsigned rank, unsigned target, const void* source, unsigned bytes,
                                         unsigned barrier);

/// A wgmma runs as late as it may, at the wait for it, so that reusing its operands too early shows.
UPFUSE_HOST_CALL void host_queue_multiply(HostOperand type, int columns, float* sums, unsigned long long a,
                                          unsigned long long b, bool is_transposed);
UPFUSE_HOST_CALL void host_commit();
UPFUSE_HOST_CALL void host_wait(int pending);

/// `fragments` is the result of host_exchange: a0 to a3, then b0 and b1.
UPFUSE_HOST_CALL void host_warp_multiply(HostOperand type, float* sums, const unsigned* fragments);
