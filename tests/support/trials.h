#pragma once

// A trial runs a spec by one route, on the host or on a GPU, and compares it with the CPU reference.

#include <functional>

#include "compiler/planner.h"

namespace upfuse::test {

using PlanRunner = std::function<Tensors(const ir::Spec&, const compiler::Plan&, const Tensors&)>;

struct Trial {
  std::string spec;
  /// "cudnn", or words for `--schedule`; empty for any generated convolution.
  std::string route = {};
  /// If not 0, each schedule is drawn at random from all that the route allows.
  uint64_t seed = 0;
  /// Each entry is one run; by default there is one, at the sizes that the spec tunes for.
  std::vector<Ints> dims = {};
};

/// A card with few multiprocessors, so that at small sizes a worker still has several tiles.
compiler::Target small_card(compiler::Target target = {});

/// The plan for a route as in Trial.
compiler::Plan plan_for(const ir::Spec& spec, const std::string& route, const compiler::Target& target = small_card(),
                        uint64_t seed = 0);

/// Runs the trials on all cores, and fails the test for each that disagrees. A trial with a seed is passed over where
/// its route has no schedule. Returns how many ran.
int check_trials(const std::vector<Trial>& trials, const PlanRunner& run,
                 const compiler::Target& target = small_card());

/// The environment variable `name` as a number, or `fallback` if it is not set.
int setting(const char* name, int fallback);

/// Each of `count` random specs by each of `routes`, or by one of them in turn.
std::vector<Trial> random_trials(uint64_t first_seed, int count, const std::vector<std::string>& routes,
                                 bool every_route);

}  // namespace upfuse::test
