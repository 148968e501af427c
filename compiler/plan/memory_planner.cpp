#include <llvm/ADT/STLExtras.h>

#include "compiler/plan/plan.h"

namespace upfuse::compiler {
namespace {

/// From the step that writes a buffer to the last that reads it.
struct Life {
  int first = -1, last = -1;
};

struct Tenant {
  BufferId id;
  Size start, end;
};

/// Memory that holds one temporary after another, or smaller ones side by side.
struct Slot {
  Size bytes;
  std::optional<BufferId> output = {};
  std::vector<Tenant> tenants = {};
  /// The last step that uses it.
  int last = -1;
};

Size aligned(const Size& bytes) { return ceil_div(bytes, kBufferAlignment) * kBufferAlignment; }
bool is_never_above(const Size& a, const Size& b) { return (b - a).range().low >= 0; }

class MemoryPlanner {
 public:
  MemoryPlanner(const Plan& plan, bool borrows_outputs) : plan_(plan), lives_(plan.buffers.size()) {
    for (int step = 0; step < std::ssize(plan.steps); ++step) {
      for (const BufferId id : plan.steps[step].buffers)
        lives_[id] = {lives_[id].first < 0 ? step : lives_[id].first, step};
    }
    std::vector<BufferId> temporaries;
    for (BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
      const Buffer& buffer = plan.buffers[id];
      if (buffer.role == Buffer::Temporary) temporaries.push_back(id);
      if (buffer.role != Buffer::Output) continue;
      if (borrows_outputs) slots_.push_back({buffer.bytes(), id});
      output_bytes_ += buffer.bytes().hint();
      outputs_from_ = std::min(outputs_from_, lives_[id].first);
    }
    llvm::stable_sort(temporaries, [&](BufferId a, BufferId b) {
      return plan.buffers[a].bytes().hint() > plan.buffers[b].bytes().hint();
    });
    for (const BufferId id : temporaries) place(id);
  }

  /// Where the outputs are allocated only once the early slots are free.
  [[nodiscard]] int64_t peak_bytes() const {
    int64_t early = 0, kept = 0;
    for (const Slot& slot : slots_) (is_early(slot) ? early : kept) += slot.output ? 0 : slot.bytes.hint();
    return kept + std::max(early, output_bytes_);
  }

  void write(Plan& plan) const {
    for (const bool early : {false, true}) {
      for (const Slot& slot : slots_) {
        if (is_early(slot) != early) continue;
        for (const Tenant& tenant : slot.tenants) {
          plan.buffers[tenant.id].borrowed_output = slot.output;
          if (!slot.output) plan.buffers[tenant.id].offset = plan.workspace_bytes + tenant.start;
        }
        if (slot.output) continue;
        plan.workspace_bytes = plan.workspace_bytes + slot.bytes;
        if (early) plan.early_bytes = plan.early_bytes + slot.bytes;
      }
    }
  }

 private:
  [[nodiscard]] bool is_early(const Slot& slot) const { return slot.last < outputs_from_; }

  void place(BufferId id) {
    const Size bytes = plan_.buffers[id].bytes();
    // An early slot stays so if it can.
    for (const bool spares_early : {lives_[id].last >= outputs_from_, false}) {
      for (Slot& slot : slots_) {
        if (!slot.output && spares_early && is_early(slot)) continue;
        if (const std::optional<Size> start = find_room(slot, id, bytes)) return move_in(slot, id, *start);
      }
    }
    move_in(slots_.emplace_back(Slot{0}), id, 0);
  }

  void move_in(Slot& slot, BufferId id, const Size& start) {
    slot.tenants.push_back({id, start, start + aligned(plan_.buffers[id].bytes())});
    slot.last = std::max(slot.last, lives_[id].last);
    if (slot.output) {
      outputs_from_ = std::min(outputs_from_, lives_[id].first);
    } else {
      slot.bytes = max(slot.bytes, slot.tenants.back().end);
    }
  }

  /// `earlier` is done with before `later` is written, or is overwritten in place.
  [[nodiscard]] bool precedes(BufferId earlier, BufferId later) const {
    if (lives_[earlier].last != lives_[later].first) return lives_[earlier].last < lives_[later].first;
    return llvm::is_contained(plan_.steps[lives_[later].first].overwritable, earlier);
  }

  /// At the slot's start, or behind a tenant that is there at the same time. It must be free for all dims.
  [[nodiscard]] std::optional<Size> find_room(const Slot& slot, BufferId id, const Size& bytes) const {
    if (slot.output) {
      const Size spare = slot.bytes - bytes;
      if (!spare.is_fixed() || spare.hint() < 0 || !precedes(id, *slot.output)) return {};
    }
    std::vector<const Tenant*> neighbours;
    std::vector<Size> starts{0};
    for (const Tenant& tenant : slot.tenants) {
      if (lives_[tenant.id].last < lives_[id].first || lives_[id].last < lives_[tenant.id].first) continue;
      neighbours.push_back(&tenant);
      if (!slot.output && tenant.end.hint() + bytes.hint() <= slot.bytes.hint()) starts.push_back(tenant.end);
    }
    for (const Size& start : starts) {
      const auto leaves_room = [&](const Tenant* other) {
        if (other->start == start) return precedes(other->id, id) || precedes(id, other->id);
        return is_never_above(other->end, start) || is_never_above(start + aligned(bytes), other->start);
      };
      if (llvm::all_of(neighbours, leaves_room)) return start;
    }
    return {};
  }

  const Plan& plan_;
  std::vector<Life> lives_;
  std::vector<Slot> slots_;
  int64_t output_bytes_ = 0;
  /// The first step that uses an output's memory.
  int outputs_from_ = std::numeric_limits<int>::max();
};

}  // namespace

void place_constants(Plan& plan) {
  for (Buffer& buffer : plan.buffers) {
    if (buffer.role != Buffer::Constant && buffer.role != Buffer::Table) continue;
    buffer.offset = plan.constant_bytes;
    plan.constant_bytes += round_up(buffer.bytes().hint(), kBufferAlignment);
  }
}

void place_temporaries(Plan& plan) {
  const MemoryPlanner borrowing(plan, /*borrows_outputs=*/true), apart(plan, /*borrows_outputs=*/false);
  (apart.peak_bytes() < borrowing.peak_bytes() ? apart : borrowing).write(plan);
}

}  // namespace upfuse::compiler
