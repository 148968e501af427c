#include "tests/host/machine.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <deque>
#include <map>
#include <memory>

#include "ir/storage.h"
#include "ir/text.h"
#include "tests/host/launch.h"
#include "tests/host/tensor_map.h"

namespace upfuse::test {
namespace {

constexpr size_t kStackBytes = 128 << 10;
constexpr unsigned kSharedStart = 1024;
constexpr int kLanes = 32;
constexpr ptrdiff_t kLaneWords = 8;

/// Lets its waiters go, and starts over, when `expected` have arrived.
struct Gate {
  int expected = 0, arrived = 0;
  unsigned phase = 0;
  /// It also waits for this many bytes.
  int64_t pending = 0;

  void arrive(int count = 1, int64_t bytes = 0) {
    pending += bytes;
    if ((arrived += count) == expected && pending == 0) arrived = 0, ++phase;
  }
};

struct Queue {
  std::vector<std::function<void()>> open;
  std::deque<std::vector<std::function<void()>>> committed;
};

struct Thread {
  ucontext_t context{};
  bool done = false;
  /// It can go on once this gate has left this phase.
  const Gate* gate = nullptr;
  unsigned phase = 0;
  /// Multiplies, or else stores.
  Queue deferred;
  /// On the block's clock.
  uint64_t fenced_at = 0;
  bool has_waited = false;
};

struct Write {
  int thread = 0;
  uint64_t time = 0;
};

struct Warp {
  Gate gate{kLanes};
  std::array<std::array<unsigned, kLanes * kLaneWords>, 2> words{};
};

struct Block {
  struct Cluster& cluster;
  const HostLaunch& launch;
  const std::function<void()>& kernel;
  int index;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<char> shared;
  /// The last to each 16 bytes of shared memory.
  std::vector<Write> writes = std::vector<Write>(shared.size() / 16 + 1);
  uint64_t clock = 0;
  std::map<int, Gate> named_barriers = {};
  std::map<unsigned, Gate> shared_barriers = {};
  ucontext_t scheduler = {};
  int current = 0;
  std::string fault = {};

  Thread& thread() { return threads[current]; }
};

struct Cluster {
  std::deque<Block> blocks;
  Gate gate;
};

thread_local Block* block = nullptr;

void yield() { swapcontext(&block->thread().context, &block->scheduler); }

/// Does not return: the scheduler gives up on the block.
template <class... Parts>
void fault(const Parts&... parts) {
  block->fault = str("block ", block->index, ", thread ", block->current, ": ", parts...);
  yield();
}

void wait_for_end_of(const Gate& gate, unsigned phase) {
  if (gate.phase != phase) return;
  block->thread().gate = &gate;
  block->thread().phase = phase;
  yield();
}

void pass(Gate& gate) {
  const unsigned phase = gate.phase;
  gate.arrive();
  wait_for_end_of(gate, phase);
}

void thread_main() {
  block->kernel();
  const Queue& queue = block->thread().deferred;
  if (!queue.open.empty() || !queue.committed.empty()) fault("ended with multiplies or stores in flight");
  block->thread().done = true;
}

/// Lets each thread that can go on run until it has to wait. False if there was none.
bool give_each_a_turn(Block& state) {
  block = &state;
  bool ran = false;
  const auto count = static_cast<int>(state.threads.size());
  for (int i = 0; i < count; ++i) {
    state.current = state.index % 2 == 0 ? i : count - 1 - i;
    Thread& thread = state.thread();
    if (thread.done || (thread.gate != nullptr && thread.gate->phase == thread.phase)) continue;
    thread.gate = nullptr;
    swapcontext(&state.scheduler, &thread.context);
    if (!state.fault.empty()) throw std::runtime_error(state.fault);
    ran = true;
  }
  return ran;
}

bool has_ended(const Block& state) {
  return std::all_of(state.threads.begin(), state.threads.end(), [](const Thread& thread) { return thread.done; });
}

/// A block goes as far as it can before the next has its turn, which is the worst case for what they share.
void run_cluster(Cluster& cluster, char* stacks) {
  for (Block& state : cluster.blocks) {
    for (Thread& thread : state.threads) {
      getcontext(&thread.context);
      thread.context.uc_stack = {std::exchange(stacks, stacks + kStackBytes), 0, kStackBytes};
      thread.context.uc_link = &state.scheduler;
      makecontext(&thread.context, thread_main, 0);
    }
  }
  for (bool ran = true; std::exchange(ran, false);) {
    for (Block& state : cluster.blocks) {
      while (give_each_a_turn(state)) ran = true;
    }
  }
  for (const Block& state : cluster.blocks) {
    if (!has_ended(state)) throw std::runtime_error(str("block ", state.index, " is deadlocked"));
  }
}

Gate& barrier_of_block(unsigned rank, unsigned barrier) {
  Block& other = block->cluster.blocks.at(rank);
  if (has_ended(other) || !other.shared_barriers.contains(barrier))
    fault("block ", other.index, " has ended or is not ready");
  return other.shared_barriers.at(barrier);
}

DType dtype_of(HostOperand type) { return type == kHostFloat16 ? DType::Float16 : DType::BFloat16; }

/// Tensor cores ignore the low bits of a TF32 operand.
float dot(HostOperand type, const unsigned* a, const unsigned* b, int words) {
  float sum = 0;
  for (int i = 0; i < (type == kHostTf32 ? words : 2 * words); ++i) {
    sum += type == kHostTf32 ? std::bit_cast<float>(a[i] & ~0x1fffU) * std::bit_cast<float>(b[i] & ~0x1fffU)
                             : load_element(a, i, dtype_of(type)) * load_element(b, i, dtype_of(type));
  }
  return sum;
}

/// A read by the tensor cores or the copy engine, for a thread that had its last fence at `fenced_at` when it asked.
const void* read_asynchronously(unsigned address, unsigned bytes, uint64_t fenced_at) {
  const void* const data = host_shared(address, bytes);
  const Write& write = block->writes[(address - kSharedStart) / 16];
  if (write.time > std::max(fenced_at, block->threads[write.thread].fenced_at))
    fault("no fence follows thread ", write.thread, "'s write to shared memory at ", address - kSharedStart);
  return data;
}

/// 16 bytes of a row of the matrix that a wgmma descriptor names.
const unsigned* matrix_unit(uint64_t descriptor, int row, int unit, uint64_t fenced_at) {
  const auto field = [&](int shift) { return static_cast<unsigned>(descriptor >> shift & 0x3fff) * 16; };
  const unsigned width = descriptor >> 62 == 0 ? 0 : 256 >> (descriptor >> 62);
  const unsigned address =
      field(0) + row / 8 * field(32) + (width == 0 ? unit * field(16) + row % 8 * 16 : unit * 16 + row % 8 * width);
  return static_cast<const unsigned*>(read_asynchronously(swizzled(address, width), 16, fenced_at));
}

/// The same of a transposed matrix, which has a swizzled line of 64 rows for each step along its depth.
std::array<unsigned, 4> transposed_unit(uint64_t descriptor, int row, int unit, uint64_t fenced_at) {
  const auto field = [&](int shift) { return static_cast<unsigned>(descriptor >> shift & 0x3fff) * 16; };
  if (descriptor >> 62 != 1) fault("the model transposes only lines of 128 bytes");
  std::array<uint16_t, 8> numbers{};
  for (unsigned i = 0; i < numbers.size(); ++i) {
    const unsigned address = field(0) + row / 64 * field(16) + unit * field(32) + i * 128 + row % 64 * 2;
    std::memcpy(&numbers[i], read_asynchronously(swizzled(address, 128), 2, fenced_at), 2);
  }
  return std::bit_cast<std::array<unsigned, 4>>(numbers);
}

std::array<int, HostTensorMap::kRank> checked_corner(unsigned shared, const int* corner) {
  if (shared % 128 != 0) fault("a box is not aligned in shared memory");
  return {corner[0], corner[1], corner[2], corner[3], corner[4]};
}

}  // namespace

void launch_on_host(const HostLaunch& launch, const std::function<void()>& kernel) {
  // Left untouched, so that only the pages in use are ever mapped.
  const std::unique_ptr<char, decltype(&std::free)> stacks(
      static_cast<char*>(std::malloc(launch.cluster_blocks * launch.threads * kStackBytes)), std::free);
  ensure(launch.blocks % launch.cluster_blocks == 0, "the blocks do not make whole clusters");
  // Backwards, so that a block which spills into a later one's output is not covered up by it.
  for (int64_t first = launch.blocks - launch.cluster_blocks; first >= 0; first -= launch.cluster_blocks) {
    Cluster cluster{{}, {static_cast<int>(launch.cluster_blocks * launch.threads)}};
    for (int rank = 0; rank < launch.cluster_blocks; ++rank) {
      cluster.blocks.push_back({cluster, launch, kernel, static_cast<int>(first + rank),
                                std::vector<Thread>(launch.threads), std::vector<Warp>(launch.threads / kLanes),
                                std::vector<char>(launch.shared_bytes, '\xff')});
    }
    run_cluster(cluster, stacks.get());
  }
}

}  // namespace upfuse::test

using namespace upfuse;
using namespace upfuse::test;

int host_thread() { return block->current; }
int host_block() { return block->index; }
int host_blocks() { return static_cast<int>(block->launch.blocks); }
unsigned host_shared_start() { return kSharedStart; }

void* host_shared(unsigned address, unsigned bytes) {
  const size_t offset = address - kSharedStart;
  const unsigned alignment = std::min(bytes, 16U);
  if (offset + bytes > block->shared.size() || (address | bytes) % alignment != 0)
    fault("stray access to shared memory at ", offset);
  return &block->shared[offset];
}

void* host_shared_to_write(unsigned address, unsigned bytes) {
  void* const data = host_shared(address, bytes);
  block->writes[(address - kSharedStart) / 16] = {block->current, ++block->clock};
  return data;
}

void host_proxy_fence() { block->thread().fenced_at = block->clock; }
void host_wait_for_previous_kernel() {
  if (block->thread().has_waited) fault("the wait for the kernel ahead is in a loop, so loads may be moved before it");
  block->thread().has_waited = true;
}

void host_check_global(const void* address, unsigned bytes, bool writes) {
  const auto place = std::bit_cast<uintptr_t>(address);
  if ((place | bytes) % std::min(bytes, 16U) != 0) fault("misaligned access of ", bytes, " bytes");
  for (const HostRegion& region : block->launch.regions) {
    const auto start = std::bit_cast<uintptr_t>(region.bytes.data());
    if (place < start || place + bytes > start + region.bytes.size() || (writes && !region.writable)) continue;
    if (block->launch.starts_early && !region.is_constant && !block->thread().has_waited)
      fault("no wait for the kernel ahead");
    return;
  }
  fault(writes ? "write" : "read", " of ", bytes, " bytes outside the step's buffers");
}

void host_check_constant(const void* address) {
  for (const HostRegion& region : block->launch.regions) {
    if (region.is_constant &&
        std::bit_cast<uintptr_t>(address) - std::bit_cast<uintptr_t>(region.bytes.data()) < region.bytes.size())
      return;
  }
  fault("a load through the read-only cache is not of a constant");
}

unsigned host_narrow(HostOperand type, float value) {
  unsigned bits = 0;
  store_element(&bits, 0, dtype_of(type), value);
  return bits;
}

float host_widen(HostOperand type, unsigned bits) { return load_element(&bits, 0, dtype_of(type)); }

const unsigned* host_exchange(const unsigned* words, int count) {
  Warp& warp = block->warps[block->current / kLanes];
  unsigned* all = warp.words[warp.gate.phase % 2].data();
  std::copy_n(words, count, all + block->current % kLanes * kLaneWords);
  pass(warp.gate);
  return all;
}

void host_sync(int id, int threads) {
  if (id > 15) fault("there is no barrier ", id);
  Gate& gate = block->named_barriers[id];
  gate.expected = threads > 0 ? threads : static_cast<int>(block->threads.size());
  pass(gate);
}

void host_barrier_init(unsigned barrier, int arrivals) {
  host_shared(barrier, 8);
  block->shared_barriers[barrier] = {arrivals};
}

void host_barrier_arrive(unsigned barrier) { block->shared_barriers.at(barrier).arrive(); }

void host_barrier_wait(unsigned barrier, unsigned parity) {
  const Gate& gate = block->shared_barriers.at(barrier);
  while (gate.phase % 2 == parity) wait_for_end_of(gate, gate.phase);
}

void host_barrier_expect(unsigned barrier, unsigned bytes) { block->shared_barriers.at(barrier).arrive(1, bytes); }

void host_load_box(unsigned target, const void* map, const int* corner, unsigned barrier) {
  const auto& tensor = *static_cast<const HostTensorMap*>(map);
  int64_t bytes = 0;
  tensor.for_each_element(target, checked_corner(target, corner), [&](unsigned shared, const char* global) {
    bytes += tensor.element_bytes;
    uint32_t bits = 0;
    if (global != nullptr)
      host_check_global(global, tensor.element_bytes, false), std::memcpy(&bits, global, tensor.element_bytes);
    if (tensor.rounds_to_tf32 && !std::isnan(std::bit_cast<float>(bits))) bits = (bits + 0x1000) & ~0x1fffU;
    std::memcpy(host_shared(shared, tensor.element_bytes), &bits, tensor.element_bytes);
  });
  block->shared_barriers.at(barrier).arrive(0, -bytes);
}

void host_queue_store_box(unsigned source, const void* map, const int* corner) {
  const auto& tensor = *static_cast<const HostTensorMap*>(map);
  const std::array at = checked_corner(source, corner);
  if (*std::min_element(at.begin(), at.end()) < 0) fault("a store starts before its tensor");
  if (tensor.sizes[0] * tensor.element_bytes % 16 != 0) fault("a store would overwrite the rest of its last 16 bytes");
  block->thread().deferred.open.emplace_back([=, fenced_at = block->thread().fenced_at] {
    tensor.for_each_element(source, at, [&](unsigned shared, char* global) {
      if (global == nullptr) return;
      host_check_global(global, tensor.element_bytes, true);
      std::memcpy(global, read_asynchronously(shared, tensor.element_bytes, fenced_at), tensor.element_bytes);
    });
  });
}

void host_sync_cluster() { pass(block->cluster.gate); }
void host_barrier_arrive_in_block(unsigned rank, unsigned barrier) { barrier_of_block(rank, barrier).arrive(); }

void host_load_to_block(unsigned rank, unsigned target, const void* source, unsigned bytes, unsigned barrier) {
  host_check_global(source, bytes, false);
  host_shared(target, bytes);
  std::memcpy(&block->cluster.blocks.at(rank).shared[target - kSharedStart], source, bytes);
  barrier_of_block(rank, barrier).arrive(0, -int64_t{bytes});
}

void host_queue_multiply(HostOperand type, int columns, float* sums, unsigned long long a, unsigned long long b,
                         bool is_transposed) {
  const int lane = block->current % kLanes;
  const int first_row = block->current / kLanes % 4 * 16 + lane / 4;
  block->thread().deferred.open.emplace_back([=, fenced_at = block->thread().fenced_at] {
    for (int unit = 0; unit < 2; ++unit) {
      const std::array rows{matrix_unit(a, first_row, unit, fenced_at), matrix_unit(a, first_row + 8, unit, fenced_at)};
      for (int i = 0; i < columns / 4; ++i) {
        const int own = i / 2 * 8 + lane % 4 * 2 + i % 2;
        std::array<unsigned, 4> gathered{};
        if (is_transposed) gathered = transposed_unit(b, own, unit, fenced_at);
        const unsigned* column = is_transposed ? gathered.data() : matrix_unit(b, own, unit, fenced_at);
        for (int half = 0; half < 2; ++half) sums[i / 2 * 4 + half * 2 + i % 2] += dot(type, rows[half], column, 4);
      }
    }
  });
}

void host_commit() {
  Queue& own = block->thread().deferred;
  own.committed.push_back(std::exchange(own.open, {}));
}

void host_wait(int pending) {
  for (auto& groups = block->thread().deferred.committed; std::ssize(groups) > pending; groups.pop_front()) {
    for (const auto& work : groups.front()) work();
  }
}

void host_warp_multiply(HostOperand type, float* sums, const unsigned* fragments) {
  const int lane = block->current % kLanes;
  for (int i = 0; i < 4; ++i) {
    // Lanes 4g to 4g + 3 hold rows g and g + 8 of a, and column g of b.
    for (int t = 0; t < 4; ++t) {
      const unsigned* a = fragments + (lane / 4 * 4 + t) * kLaneWords + i / 2;
      const unsigned* b = fragments + ((lane % 4 * 2 + i % 2) * 4 + t) * kLaneWords + 4;
      sums[i] += dot(type, a, b, 1) + dot(type, a + 2, b + 1, 1);
    }
  }
}
