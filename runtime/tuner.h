#pragma once

#include "compiler/planner.h"
#include "runtime/executable.h"
#include "upfuse/options.h"

namespace upfuse::runtime {

compiler::PlanOptions plan_options(const Options& options);

/// Plans for the context's card, with the schedules that tuning finds now or has found before, and loads the plan.
std::unique_ptr<Executable> compile(const Context& context, const ir::Spec& spec, const Options& options);

/// The next schedules to time. Each word that any promising candidate has gets its likeliest candidate, so that
/// every choice is tried even where the cost model is wrong about it. With a `leader`, those nearest to it.
std::vector<std::string> shortlist(const std::vector<compiler::Choice::Candidate>& candidates,
                                   const std::string& leader);

}  // namespace upfuse::runtime
