#pragma once

#include "compiler/planner.h"
#include "runtime/executable.h"
#include "upfuse/options.h"

namespace upfuse::runtime {

compiler::PlanOptions plan_options(const Options& options);

struct Planned {
  std::shared_ptr<const compiler::Plan> plan;
  /// The card whose timings chose the schedules, if any did.
  std::string tuned_on = {};
};

/// With the schedules that tuning on this card finds now or has found before.
Planned plan_for_card(const Context& context, const ir::Spec& spec, const Options& options);
/// Needs no GPU. It is for the card of that architecture which was last tuned for, or else for the `typical` one.
Planned plan_for_architecture(const compiler::Target& typical, const ir::Spec& spec, const Options& options);

/// Loads the plan for the context's card.
std::unique_ptr<Executable> compile(const Context& context, const ir::Spec& spec, const Options& options);

/// The next schedules to time. Each word that any promising candidate has gets its likeliest candidate, so that
/// every choice is tried even where the cost model is wrong about it. With a `leader`, those nearest to it.
std::vector<std::string> shortlist(const std::vector<compiler::Choice::Candidate>& candidates,
                                   const std::string& leader);

}  // namespace upfuse::runtime
