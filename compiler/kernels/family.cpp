#include "compiler/kernels/family.h"

#include <llvm/ADT/StringExtras.h>

#include "ir/text.h"

namespace upfuse::compiler {

llvm::SmallVector<llvm::StringRef, 24> words_of(llvm::StringRef schedule) {
  llvm::SmallVector<llvm::StringRef, 24> words;
  llvm::SplitString(schedule, words);
  return words;
}

Offers::Offers(const std::string& wanted, double range) : range_(range) {
  for (const llvm::StringRef word : words_of(wanted)) wanted_.push_back(word.lower());
}

bool Offers::takes_engine(std::string_view engine) const {
  return llvm::all_of(wanted_,
                      [&](const std::string& word) { return word == engine || llvm::is_contained(word, '='); });
}

void Offers::add(Schedule schedule) {
  const auto has = [&](const std::string& word) { return llvm::is_contained(llvm::split(schedule.words, ' '), word); };
  if (schedule.seconds > bound() || !llvm::all_of(wanted_, has)) return;
  least_ = std::min(least_, schedule.seconds);
  kept_.push_back(std::move(schedule));
}

std::vector<Schedule> Offers::kept() && {
  std::erase_if(kept_, [&](const Schedule& schedule) { return schedule.seconds > bound(); });
  llvm::stable_sort(kept_, [](const Schedule& a, const Schedule& b) { return a.seconds < b.seconds; });
  return std::move(kept_);
}

void note_estimate(Step& step, Work work, const Target& target) {
  work[Term::Launches] = 1;
  work[Term::PassBytes] = work[Term::TurnedBytes] = 0;
  step.seconds = work.seconds(target);
  step.notes.push_back("estimate: " + work.text(target));
}

void delegate(KernelCode& code, const Task& task, const Solve& solve) {
  const Solution part = solve(task.problem);
  for (const auto& [operand, packing] : part->packings) code.packings[task.buffers[operand]] = packing;
  code.append(*part, task);
}

}  // namespace upfuse::compiler
