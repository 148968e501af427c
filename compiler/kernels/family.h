#pragma once

// A family is one way to write kernels. It answers three questions about a problem: which schedules serve it, or why
// none does; what each costs; and what its code is.

#include <cmath>

#include "compiler/kernels/choices.h"
#include "compiler/kernels/cost.h"
#include "compiler/kernels/kernel_code.h"

namespace upfuse::compiler {

using Solution = std::shared_ptr<const KernelCode>;
/// How a family hands a part of its problem to whichever family serves that best.
using Solve = std::function<Solution(const KernelProblem&)>;

/// A family and its numbers.
struct Schedule {
  Choices choices;
  /// The estimated time. It is infinite for a schedule that is taken only when the user asks for it.
  double seconds;
  /// Needs the problem and the target to be still there.
  std::function<KernelCode(const Solve&)> code;
  /// What the estimate is made from.
  Work work = {};
  /// If set, other ways to write it, for when `code` spills a few registers. They are about as fast, the first most so.
  std::function<std::vector<KernelCode>(const Solve&)> variants = {};
  /// If set, the estimate for a run of the same kernels at other dims.
  std::function<double(const Ints&)> seconds_at = {};
  /// What a thread has beside its accumulators and its store, for a kernel whose spills depend on little else.
  std::optional<int64_t> spare_registers = {};
};

/// Gives the step its choices and the time of this work, as if it had no other kernels around it.
void note_schedule(Step& step, const Choices& choices, Work work, const Target& target);

/// Solves a part of a problem, and appends its steps.
void delegate(KernelCode& code, const Task& task, const Solve& solve);

/// Takes the schedules that the families offer, and keeps those that may be of use.
class Offers {
 public:
  /// Keeps schedules that have all `wanted` choices and take at most `range` times as long as the best, or as `least`.
  Offers(const Target& target, Choices wanted, double range, double least = INFINITY)
      : target_(target), wanted_(std::move(wanted)), range_(range), least_(least) {}

  /// What a family's kernel is a part of: the engine and the choices that are settled, the work of the kernels around
  /// it, and how its code and theirs make the whole.
  struct Setting {
    Choices choices;
    Work around = {};
    /// For each of the kernel's dims, the one of the whole. Empty where they are the same.
    Shape dims = {};
    std::function<KernelCode(KernelCode, const Solve&)> complete = [](KernelCode code, const Solve&) { return code; };
  };
  /// For the offers that follow. False if none of them would be kept.
  bool enter(Setting setting);
  [[nodiscard]] Engine engine() const { return *setting_->choices.engine; }

  /// A family need not offer what is slower than this.
  [[nodiscard]] double bound() const { return least_ * range_ - seconds_around_; }
  void add(Schedule schedule);
  /// Adds a family's own kind of schedule. That has `choices()`, `variants()`, and a `write` whose first step it is
  /// for. One that convolves has a `work_at` other dims.
  template <class Own>
  void add(const KernelProblem& problem, const Own& schedule, const Work& work);
  /// The fastest comes first.
  [[nodiscard]] std::vector<Schedule> kept() &&;

 private:
  const Target& target_;
  Choices wanted_;
  double range_, least_, seconds_around_ = 0;
  std::shared_ptr<const Setting> setting_;
  std::vector<Schedule> kept_;
};

template <class Own>
void Offers::add(const KernelProblem& problem, const Own& schedule, const Work& work) {
  const double seconds = work.seconds(target_);
  if (seconds > bound()) return;
  const auto choices_in = [](const Setting& setting, const Own& own) {
    Choices choices{setting.choices.engine, own.choices()};
    choices.list.insert(choices.list.end(), setting.choices.list.begin(), setting.choices.list.end());
    return choices;
  };
  const auto own = std::make_shared<const std::pair<Own, Work>>(schedule, work);
  const auto write = [=, &problem, &target = target_, setting = setting_](const Own& variant, const Solve& solve) {
    KernelCode code = variant.write(problem, target, solve);
    note_schedule(code.steps[0], choices_in(*setting, variant), own->second, target);
    return setting->complete(std::move(code), solve);
  };
  Schedule offer{choices_in(*setting_, schedule), seconds + seconds_around_,
                 [=](const Solve& solve) { return write(own->first, solve); }, work + setting_->around};
  offer.variants = [=](const Solve& solve) {
    std::vector<KernelCode> codes;
    for (const Own& variant : own->first.variants()) codes.push_back(write(variant, solve));
    return codes;
  };
  // mma.sync has its operands in registers, and ptxas loads as many of them ahead as there is room for.
  if constexpr (requires { schedule.spare_registers(); }) {
    if (!schedule.uses_wgmma) offer.spare_registers = schedule.spare_registers() - schedule.staging_registers();
  }
  if constexpr (requires { &Own::work_at; }) {
    offer.seconds_at = [=, &problem, &target = target_, setting = setting_](const Ints& outer) {
      const Ints dims = setting->dims.empty() ? outer : evaluate(setting->dims, outer);
      Work around = setting->around;
      around[Term::PassBytes] *= problem.growth(dims);
      return own->first.work_at(problem, target, dims).seconds(target) + around.seconds(target);
    };
  }
  add(std::move(offer));
}

/// Each family offers the schedules that serve the problem on the target. If none can, it says why.
/// compiler/search/families.cpp says which problems each is asked about.
using Offer = std::string(const KernelProblem& problem, const Target& target, Offers& offers);
Offer offer_cudnn, offer_tma, offer_tensor_core, offer_fma, offer_depthwise, offer_chain, offer_load, offer_rows,
    offer_map, offer_matmul;

}  // namespace upfuse::compiler
