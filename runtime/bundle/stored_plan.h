#pragma once

#include "runtime/archive/plan_fields.h"
#include "runtime/execute/executable.h"

namespace upfuse::runtime {

/// All that it takes to bind and run a spec on one architecture, without the compiler. Its kernels have no sources.
struct StoredPlan : CompiledPlan {
  /// The card whose timings chose the schedules, if any did.
  std::string tuned_on = {};
  /// For people.
  std::string description = {};
};

void fields(Archive& io, Cubin& cubin);
void fields(Archive& io, StoredPlan& stored);

inline bool is_index(int64_t index, size_t count) { return index >= 0 && static_cast<size_t>(index) < count; }

inline void require_fit(bool fits, const char* what, size_t index) {
  if (!fits) fail("its ", what, " ", index, " does not fit the rest");
}

/// Throws an Error if something in a plan that has been read points nowhere, or does not fit the spec.
void check_fits(const ir::Spec& spec, const CompiledPlan& stored);

}  // namespace upfuse::runtime
