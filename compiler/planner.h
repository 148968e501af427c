#pragma once

// The compiler's front door: a pure function from a spec, a target and options to a plan.

#include <map>

#include "compiler/plan/plan.h"

namespace upfuse::compiler {

enum class Route { Auto, Cudnn, Fused };

struct PlanOptions {
  Route route = Route::Auto;
  bool rewrites = true;
  /// Words that the schedule of every generated convolution must have, such as "mma".
  std::string schedule = {};
  /// The tuner's schedules, by Choice::key.
  std::map<std::string, std::string> picks = {};
  bool lists_candidates = false;
  /// Generated schedules that are this many times slower than the best may be left off that list.
  double listing_range = 1.7;
};

/// The schedule of a convolution that cuDNN runs starts with this word.
constexpr std::string_view kCudnnSchedule = "cudnn";

Plan make_plan(const ir::Spec& spec, const Target& target, const PlanOptions& options);

}  // namespace upfuse::compiler
