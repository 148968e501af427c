#include "runtime/tuner.h"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/nvrtc.h"
#include "ir/parallel.h"
#include "ir/reference/agreement.h"
#include "ir/reference/reference.h"
#include "ir/text.h"
#include "runtime/bundle/stored_plan.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/cache/kernel_cache.h"
#include "runtime/gpu/cudnn_api.h"
#include "runtime/testbed.h"

namespace upfuse::runtime {
namespace {

using compiler::Choice;
using compiler::Plan;
using compiler::PlanOptions;
using Picks = std::map<std::string, std::string>;

constexpr int kRounds = 3;
constexpr int kRepeats = 7;
constexpr size_t kShortlistLength = 32;
/// A candidate must win by this factor, so that noise does not choose.
constexpr double kClearWin = 0.99;

llvm::SmallVector<llvm::StringRef, 24> words_of(llvm::StringRef text) {
  llvm::SmallVector<llvm::StringRef, 24> words;
  llvm::SplitString(text, words);
  return words;
}

std::shared_ptr<const Plan> plan_with(const ir::Spec& spec, const compiler::Target& target, PlanOptions options,
                                      Picks picks) {
  options.picks = std::move(picks);
  return std::make_shared<const Plan>(make_plan(spec, target, options));
}

bool uses_cudnn(const Plan& plan) {
  return std::any_of(plan.steps.begin(), plan.steps.end(),
                     [](const compiler::Step& step) { return std::holds_alternative<compiler::CudnnCall>(step.work); });
}

/// The untuned plan stands for the spec, and its kernels' keys for this version of the compiler.
std::string tuning_key(const std::string& card, const Plan& untuned, const PlanOptions& options) {
  std::string text = str("tuning on ", card, " ", static_cast<int>(options.route), " ", options.schedule, "\n",
                         describe(untuned.graph), describe(untuned));
  for (const compiler::Step& step : untuned.steps) {
    if (const auto* kernel = std::get_if<compiler::Kernel>(&step.work))
      text += compilation_key(kernel->source, untuned.target);
  }
  return compiler::hash_text(text);
}

std::string to_text(const Picks& picks) {
  std::string text;
  for (const auto& [key, schedule] : picks) text += str(key, ":", schedule, "\n");
  return text;
}

Picks from_text(llvm::StringRef text) {
  Picks picks;
  for (; !text.empty(); text = text.split('\n').second) {
    const auto [key, schedule] = text.split('\n').first.split(':');
    picks[key.str()] = schedule.str();
  }
  return picks;
}

/// Tuning as the cache keeps it for a whole architecture, where a machine without that card finds it.
struct Tuning {
  std::string card;
  compiler::Target target;
  std::string picks;

  void transfer(Archive& io) {
    io("card", card);
    io("target", target);
    io("picks", picks);
  }
};

/// Improves one choice of the plan at a time, timing the whole pipeline.
class Tuner {
 public:
  Tuner(const Context& context, const ir::Spec& spec, PlanOptions options,
        std::function<void(const std::string&)> progress)
      : context_(context),
        spec_(spec),
        target_(context.target()),
        options_(std::move(options)),
        progress_(std::move(progress)),
        weights_(random_tensors(spec, ir::Value::Weight, {}, 0)),
        testbed_(context, spec, random_tensors(spec, ir::Value::Input, spec.dim_hints, 0)) {}

  Picks run(const std::shared_ptr<const Plan>& untuned) {
    least_ms_ = time(untuned);
    report(str("untuned: ", fixed_text(least_ms_, 4), " ms"));
    std::set<std::string> settled;
    // A choice may bring new ones, as cuDNN does its tail.
    for (bool found = true; found;) {
      PlanOptions listing = options_;
      listing.lists_candidates = true;
      const std::shared_ptr<const Plan> plan = plan_with(spec_, target_, listing, picks_);
      const auto open = std::find_if(plan->choices.begin(), plan->choices.end(),
                                     [&](const Choice& choice) { return settled.insert(choice.key).second; });
      found = open != plan->choices.end();
      if (found) settle(*open);
    }
    report(str("tuned: ", fixed_text(least_ms_, 4), " ms"));
    return picks_;
  }

 private:
  void report(const std::string& line) const {
    if (progress_) progress_(line);
  }

  /// Throws if the result differs from that of the first plan that was timed.
  double time(const std::shared_ptr<const Plan>& plan) {
    Executable executable(context_, spec_, plan);
    executable.bind(weights_);
    testbed_.run(executable);
    const std::vector<std::vector<float>> results = testbed_.excerpts();
    if (expected_.empty()) expected_ = results;
    for (size_t i = 0; i < results.size(); ++i) {
      const double error = ir::relative_error(results[i], expected_[i]);
      if (!(error <= 2 * ir::tolerance(spec_))) fail("its result is off by ", fixed_text(error, 5));
    }
    return testbed_.median_ms(executable, kRepeats);
  }

  void settle(const Choice& choice) {
    std::map<std::string, double> estimates;
    for (const Choice::Candidate& candidate : choice.candidates) estimates[candidate.schedule] = candidate.seconds;
    std::set<std::string> tried{choice.taken};
    std::string leader = choice.taken;
    for (int round = 0; round < kRounds; ++round) {
      const std::string before = leader;
      std::vector<std::string> schedules = shortlist(choice.candidates, round == 0 ? "" : leader);
      std::erase_if(schedules, [&](const std::string& schedule) { return !tried.insert(schedule).second; });
      const std::vector<std::shared_ptr<const Plan>> plans = compile_all(choice.key, schedules);
      for (size_t i = 0; i < plans.size(); ++i) {
        std::string outcome;
        try {
          const double ms = time(plans[i]);
          outcome = fixed_text(ms, 4) + " ms";
          if (ms < least_ms_ * kClearWin) {
            least_ms_ = ms;
            picks_[choice.key] = leader = schedules[i];
          }
        } catch (const Error& error) {
          outcome = str("refused, since ", error.what());
        }
        report(str(choice.key, " round ", round + 1, " [", i + 1, "/", plans.size(), "] ", outcome, " (estimate ",
                   fixed_text(estimates.at(schedules[i]) * 1e3, 4), ") ", schedules[i]));
      }
      if (round > 0 && leader == before) break;
    }
  }

  [[nodiscard]] std::vector<std::shared_ptr<const Plan>> compile_all(const std::string& key,
                                                                     const std::vector<std::string>& schedules) const {
    std::vector<std::shared_ptr<const Plan>> plans(schedules.size());
    parallel_for(std::ssize(plans), 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        Picks picks = picks_;
        picks[key] = schedules[i];
        plans[i] = plan_with(spec_, target_, options_, picks);
        cubins_of(*plans[i]);
      }
    });
    return plans;
  }

  const Context& context_;
  const ir::Spec& spec_;
  compiler::Target target_;
  PlanOptions options_;
  std::function<void(const std::string&)> progress_;
  Tensors weights_;
  Testbed testbed_;
  std::vector<std::vector<float>> expected_;
  Picks picks_;
  double least_ms_ = 0;
};

}  // namespace

PlanOptions plan_options(const Options& options) {
  const compiler::Route route = options.backend == Backend::Cudnn   ? compiler::Route::Cudnn
                                : options.backend == Backend::Fused ? compiler::Route::Fused
                                                                    : compiler::Route::Auto;
  return {route, options.rewrites, options.schedule};
}

std::vector<std::string> shortlist(const std::vector<Choice::Candidate>& candidates, const std::string& leader) {
  constexpr double kPromising = 2;
  double least = INFINITY;
  for (const Choice::Candidate& candidate : candidates) least = std::min(least, candidate.seconds);
  const auto leading = words_of(leader);
  std::map<llvm::StringRef, std::pair<double, const std::string*>> best_of_word;
  std::set<std::pair<double, std::string>> ranked;
  for (const Choice::Candidate& candidate : candidates) {
    const auto words = words_of(candidate.schedule);
    if (words[0] == llvm::StringRef(compiler::kCudnnSchedule)) ranked.emplace(0, candidate.schedule);
    if (candidate.seconds > kPromising * least) continue;
    const auto differences =
        llvm::count_if(words, [&](llvm::StringRef word) { return !llvm::is_contained(leading, word); });
    const double score = candidate.seconds * (leader.empty() ? 1 : 1 + 0.2 * static_cast<double>(differences));
    for (const llvm::StringRef word : words) {
      auto& best = best_of_word.try_emplace(word, score, &candidate.schedule).first->second;
      if (score < best.first) best = {score, &candidate.schedule};
    }
  }
  for (const auto& entry : best_of_word) ranked.emplace(entry.second.first, *entry.second.second);
  std::vector<std::string> schedules;
  for (const auto& entry : ranked) {
    if (schedules.size() < kShortlistLength) schedules.push_back(entry.second);
  }
  return schedules;
}

Planned plan_for_card(const Context& context, const ir::Spec& spec, const Options& options) {
  const compiler::Target target = context.target();
  PlanOptions planning = plan_options(options);
  std::shared_ptr<const Plan> plan = plan_with(spec, target, planning, {});
  const std::string key = tuning_key(context.card(), *plan, planning);
  std::optional<std::string> picks = read_cache(key);
  // cuDNN is opened only where it matters: it is large.
  const bool wants_cudnn =
      uses_cudnn(*plan) || (picks ? picks->find(compiler::kCudnnSchedule) != std::string::npos : options.tune);
  if (options.backend == Backend::Auto && wants_cudnn && !has_cudnn()) {
    Options without = options;
    without.backend = Backend::Fused;
    return plan_for_card(context, spec, without);
  }
  if (options.tune && !picks) {
    picks = to_text(Tuner(context, spec, planning, options.progress).run(plan));
    write_cache(key, *picks);
    Archive archive;
    Tuning{context.card(), target, *picks}.transfer(archive);
    const compiler::Target typical = compiler::Target::typical(target.architecture);
    write_cache(tuning_key(typical.name(), *plan_with(spec, typical, planning, {}), planning), archive.bytes());
  }
  if (picks && !picks->empty()) plan = plan_with(spec, target, planning, from_text(*picks));
  return {plan, picks ? context.card() : ""};
}

Planned plan_for_architecture(const compiler::Target& typical, const ir::Spec& spec, const Options& options) {
  const PlanOptions planning = plan_options(options);
  const std::shared_ptr<const Plan> untuned = plan_with(spec, typical, planning, {});
  const std::optional<std::string> bytes = read_cache(tuning_key(typical.name(), *untuned, planning));
  if (!bytes) return {untuned};
  Archive archive(*bytes);
  Tuning tuning;
  tuning.transfer(archive);
  return {plan_with(spec, tuning.target, planning, from_text(tuning.picks)), tuning.card};
}

std::unique_ptr<Executable> compile(const Context& context, const ir::Spec& spec, const Options& options) {
  return std::make_unique<Executable>(context, spec, plan_for_card(context, spec, options).plan);
}

}  // namespace upfuse::runtime
