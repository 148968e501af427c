#pragma once

#include "runtime/bundle/archive.h"
#include "runtime/cache/kernel_cache.h"

namespace upfuse::runtime {

/// All that it takes to bind and run a spec on one architecture, without the compiler.
struct StoredPlan {
  /// It has no sources, and its graph is only the recipe for its constants.
  std::shared_ptr<const compiler::Plan> plan;
  /// As cubins_of gives them.
  std::vector<Cubin> cubins;
  /// The card whose timings chose the schedules, if any did.
  std::string tuned_on = {};
  /// For people.
  std::string description = {};
};

/// Reading throws an Error if the plan does not fit `io.spec`.
void fields(Archive& io, StoredPlan& stored);
void fields(Archive& io, compiler::Target& target);

}  // namespace upfuse::runtime
