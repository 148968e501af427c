#pragma once

#include "compiler/search/search.h"

namespace upfuse::runtime {

/// Solutions on disk, by their problem. One may serve any spec that has the same layer.
class SolutionCache {
 public:
  /// `way` says how its solutions are chosen: by the estimates, say, or by tuning on some card.
  SolutionCache(const compiler::Target& target, const compiler::SearchOptions& options, const std::string& way);

  /// Null if there is none.
  [[nodiscard]] compiler::Solution read(const compiler::KernelProblem& problem) const;
  void write(const compiler::KernelProblem& problem, compiler::KernelCode code) const;

 private:
  [[nodiscard]] std::string key_of(const compiler::KernelProblem& problem) const;

  std::string setting_, options_;
};

/// A card that has been tuned for, as a machine without it finds it.
struct TunedCard {
  std::string name;
  compiler::Target target;
};

/// The last to be tuned for comes first.
std::vector<TunedCard> tuned_cards(int architecture);
void remember_tuned_card(const TunedCard& card);

}  // namespace upfuse::runtime
