#include <algorithm>

#include "compiler/plan/plan.h"

namespace upfuse::compiler {
namespace {

/// From the step that writes a buffer to the last that reads it.
struct Life {
  int first = -1, last = -1;
};

/// Memory that holds one temporary after another.
struct Slot {
  Size bytes;
  std::optional<BufferId> output;
  /// By the step that writes them.
  std::map<int, BufferId> tenants = {};
};

class MemoryPlanner {
 public:
  explicit MemoryPlanner(Plan& plan) : plan_(plan), lives_(plan.buffers.size()) {
    for (int step = 0; step < std::ssize(plan.steps); ++step) {
      for (const BufferId id : plan.steps[step].buffers)
        lives_[id] = {lives_[id].first < 0 ? step : lives_[id].first, step};
    }
  }

  void run() {
    std::vector<BufferId> temporaries;
    for (BufferId id = 0; id < std::ssize(plan_.buffers); ++id) {
      const Buffer& buffer = plan_.buffers[id];
      if (buffer.role == Buffer::Output) slots_.push_back({buffer.bytes(), id});
      if (buffer.role == Buffer::Temporary) temporaries.push_back(id);
    }
    std::stable_sort(temporaries.begin(), temporaries.end(), [&](BufferId a, BufferId b) {
      return plan_.buffers[a].bytes().hint() > plan_.buffers[b].bytes().hint();
    });
    for (const BufferId id : temporaries) {
      auto slot = std::find_if(slots_.begin(), slots_.end(), [&](const Slot& s) { return has_room(s, id); });
      if (slot == slots_.end()) slot = slots_.insert(slot, {plan_.buffers[id].bytes(), {}});
      slot->bytes = max(slot->bytes, plan_.buffers[id].bytes());
      slot->tenants.emplace(lives_[id].first, id);
    }
    for (const Slot& slot : slots_) {
      for (const auto& [step, id] : slot.tenants) {
        plan_.buffers[id].borrowed_output = slot.output;
        if (!slot.output) plan_.buffers[id].offset = plan_.workspace_bytes;
      }
      if (!slot.output)
        plan_.workspace_bytes = plan_.workspace_bytes + ceil_div(slot.bytes, kBufferAlignment) * kBufferAlignment;
    }
  }

 private:
  /// `earlier` is done with before `later` is written, or is overwritten in place.
  [[nodiscard]] bool precedes(BufferId earlier, BufferId later) const {
    if (lives_[earlier].last != lives_[later].first) return lives_[earlier].last < lives_[later].first;
    const std::vector<BufferId>& allowed = plan_.steps[lives_[later].first].overwritable;
    return std::count(allowed.begin(), allowed.end(), earlier) > 0;
  }

  [[nodiscard]] bool has_room(const Slot& slot, BufferId id) const {
    if (slot.output) {
      const Size spare = slot.bytes - plan_.buffers[id].bytes();
      if (!spare.is_fixed() || spare.hint() < 0 || !precedes(id, *slot.output)) return false;
    }
    const auto next = slot.tenants.lower_bound(lives_[id].first);
    return (next == slot.tenants.end() || precedes(id, next->second)) &&
           (next == slot.tenants.begin() || precedes(std::prev(next)->second, id));
  }

  Plan& plan_;
  std::vector<Life> lives_;
  std::vector<Slot> slots_;
};

}  // namespace

void place_constants(Plan& plan) {
  for (Buffer& buffer : plan.buffers) {
    if (buffer.role != Buffer::Constant && buffer.role != Buffer::Table) continue;
    buffer.offset = plan.constant_bytes;
    plan.constant_bytes += round_up(buffer.bytes().hint(), kBufferAlignment);
  }
}

void place_temporaries(Plan& plan) { MemoryPlanner(plan).run(); }

}  // namespace upfuse::compiler
