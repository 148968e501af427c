#include "compiler/kernels/parts/pipeline/pipeline.h"

namespace upfuse::compiler {

void SharedMemory::add(const char* name, int64_t bytes, int64_t alignment) {
  add_ring(name, {1, bytes, 0, 0}, alignment);
  entries_.back().kind = Entry::Data;
}

void SharedMemory::add_ring(const char* name, const Ring& ring, int64_t alignment) {
  entries_.push_back({Entry::Slots, name, round_up(data_bytes_, alignment), barrier_bytes_, ring});
  data_bytes_ = entries_.back().data_at + ring.copies * ring.slots * ring.slot_bytes;
  barrier_bytes_ += 8 * ring.copies * ring.slots * ((ring.producers > 0 ? 1 : 0) + (ring.consumers > 0 ? 1 : 0));
}

void SharedMemory::add_barriers(const char* name, int64_t count, int64_t arrivals) {
  add_ring(name, {count, 0, arrivals, 0}, 1);
  entries_.back().kind = Entry::Barriers;
}

void SharedMemory::add_word(const char* name) {
  add_barriers(name, 0, 0);
  barrier_bytes_ += 8;
}

void SharedMemory::write(Code& code) const {
  std::vector<Named> places;
  std::vector<std::string> barriers;
  for (const auto& [kind, name, at, barriers_at, ring] : entries_) {
    const int64_t count = ring.copies * ring.slots, filled = data_bytes_ + barriers_at, freed = filled + 8 * count;
    if (count > 0 && ring.producers > 0) barriers.push_back(braced(Ints{filled, count, ring.producers}));
    if (count > 0 && ring.consumers > 0) barriers.push_back(braced(Ints{freed, count, ring.consumers}));
    places.push_back(kind == Entry::Slots
                         ? Named("RingPlace", name, braced(Ints{ring.slots, ring.slot_bytes, at, filled, freed}))
                         : Named(name, kind == Entry::Data ? at : filled));
  }
  code.constants(places);
  code.table("static constexpr Barriers barriers", barriers);
}

void WarpRoles::leave_to_producers(int64_t registers) {
  const int64_t start = launch_registers();
  producer_registers = registers;
  consumer_registers = start + (start - registers) * producer_warps / (consumers * warps) / 8 * 8;
}

int64_t WarpRoles::arrivals_of(int64_t arriving_warps) const { return arriving_warps * (uses_wgmma ? 1 : 32); }

SharedMemory WarpRoles::first_memory() const {
  SharedMemory memory;
  memory.add_barriers("turns_at", ping_pongs ? consumers : 0, warps);
  return memory;
}

Launch WarpRoles::write_pipeline(Code& code, const SharedMemory& memory, const Size& blocks) const {
  code.heading("Warps and shared memory: see pipeline.cuh.");
  code.constants({{"threads", threads()},
                  {"consumers", consumers},
                  {"warps", warps},
                  {"cluster_blocks", cluster_blocks},
                  {"consumer_registers", consumer_registers},
                  {"producer_registers", producer_registers},
                  {"ping_pongs", ping_pongs},
                  {"uses_wgmma", uses_wgmma}});
  memory.write(code);
  return {.blocks = blocks,
          .threads = threads(),
          .shared_bytes = memory.bytes(),
          .required_registers = consumer_registers > 0 ? launch_registers() : 0,
          .cluster_blocks = cluster_blocks};
}

}  // namespace upfuse::compiler
