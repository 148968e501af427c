#pragma once

// The plan of pipeline.cuh: which warps do what, and where things lie in shared memory.

#include <llvm/ADT/SmallVector.h>

#include "compiler/codegen/code.h"
#include "compiler/kernels/kernel_code.h"

namespace upfuse::compiler {

/// Places what is added one after another, and all barriers at the end. Each becomes a constant of that name.
class SharedMemory {
 public:
  struct Ring {
    int64_t slots, slot_bytes;
    /// The arrivals that fill a slot and that free it. Without any the ring has no barriers.
    int64_t producers, consumers;
    int64_t copies = 1;
  };

  void add(const char* name, int64_t bytes, int64_t alignment = 16);
  void add_ring(const char* name, const Ring& ring, int64_t alignment = 128);
  void add_barriers(const char* name, int64_t count, int64_t arrivals);
  /// Of 8 bytes, among the barriers.
  void add_word(const char* name);

  /// Barriers take whole KiB.
  [[nodiscard]] int64_t bytes() const { return data_bytes_ + round_up(barrier_bytes_, 1024); }
  void write(Code& code) const;

 private:
  struct Entry {
    enum Kind { Data, Barriers, Slots } kind;
    const char* name;
    int64_t data_at, barriers_at;
    Ring ring;
  };

  llvm::SmallVector<Entry, 8> entries_;
  int64_t data_bytes_ = 0, barrier_bytes_ = 0;
};

struct WarpRoles {
  /// Consumers of `warps` warps each multiply and run the epilogue.
  int64_t consumers = 1, warps = 4;
  /// They bring the operands. A block that has some stays for many tiles.
  int64_t producer_warps = 0;
  bool ping_pongs = false;
  /// Or else mma.sync, or no tensor cores.
  bool uses_wgmma = false;
  /// The blocks of a cluster share the loads of their weights.
  int64_t cluster_blocks = 1, blocks_per_sm = 1;
  /// Of each thread once the warps have traded them. 0 for the consumers where there is no trade.
  int64_t consumer_registers = 0, producer_registers = 0;

  [[nodiscard]] int64_t threads() const { return (consumers * warps + producer_warps) * 32; }
  /// The most registers that a thread can start with.
  [[nodiscard]] int64_t launch_registers() const {
    return std::min<int64_t>(255, 65536 / (threads() * blocks_per_sm) / 8 * 8);
  }
  /// Gives the consumers all but that many of each producer thread's.
  void leave_to_producers(int64_t registers);
  /// Of so many warps at a barrier, as by `arrive_as_warp`.
  [[nodiscard]] int64_t arrivals_of(int64_t arriving_warps) const;
  /// The arrivals by which one consumer frees a slot.
  [[nodiscard]] int64_t consumer_arrivals() const { return arrivals_of(warps); }

  /// What a block's memory starts as: it has the barriers for ping-pong.
  [[nodiscard]] SharedMemory first_memory() const;
  [[nodiscard]] Launch write_pipeline(Code& code, const SharedMemory& memory, const Size& blocks) const;
};

}  // namespace upfuse::compiler
