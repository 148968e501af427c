#pragma once

// A family is one way to write kernels. It answers three questions about a problem: which schedules serve it, or why
// none does; what each costs; and what its code is. compiler/search/families.cpp lists the families.

#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>

#include <cmath>

#include "compiler/kernels/cost.h"
#include "compiler/kernels/kernel_code.h"

namespace upfuse::compiler {

using Solution = std::shared_ptr<const KernelCode>;
/// How a family hands a part of its problem to whichever family serves that best.
using Solve = std::function<Solution(const KernelProblem&)>;

/// A family and its numbers.
struct Schedule {
  /// The name of its engine, then each choice: "wgmma cells=128 channels=64 ...".
  std::string words;
  /// The estimated time. It is infinite for a schedule that is taken only when the user asks for it.
  double seconds;
  /// Needs the problem and the target to be still there.
  std::function<KernelCode(const Solve&)> code;
  /// What the estimate is made from.
  Work work = {};
  /// If set, other ways to write it, for when `code` spills a few registers. They are about as fast, the first most so.
  std::function<std::vector<KernelCode>(const Solve&)> variants = {};
};

llvm::SmallVector<llvm::StringRef, 24> words_of(llvm::StringRef schedule);

/// Takes the schedules that the families offer, and keeps those that may be of use.
class Offers {
 public:
  /// Keeps schedules that have all `wanted` words and take at most `range` times as long as the best.
  Offers(const std::string& wanted, double range);

  /// A family need not offer what is slower than this.
  [[nodiscard]] double bound() const { return least_ * range_; }
  /// Whether more than the best is wanted.
  [[nodiscard]] bool takes_rivals() const { return range_ > 1; }
  /// False if the wanted words name another engine.
  [[nodiscard]] bool takes_engine(std::string_view engine) const;
  void add(Schedule schedule);
  /// The fastest comes first.
  [[nodiscard]] std::vector<Schedule> kept() &&;

 private:
  std::vector<std::string> wanted_;
  double range_, least_ = INFINITY;
  std::vector<Schedule> kept_;
};

struct Family {
  const char* name;
  /// Offers each schedule that serves the problem on the target. If none can, it says why.
  std::string (*offer)(const KernelProblem& problem, const Target& target, Offers& offers);
  /// It is asked only about problems without a convolution, with one, or with a chain of them.
  enum Convolutions { None, Generated, ByLibrary, Chained } convolutions = None;
};

/// Gives the step the time of this work, as if it had no other kernels around it.
void note_estimate(Step& step, Work work, const Target& target);

/// Solves a part of a problem, and appends its steps.
void delegate(KernelCode& code, const Task& task, const Solve& solve);

}  // namespace upfuse::compiler
