// The part of fit.py that needs the compiler. Each line of SPECS is a spec. LIST starts with a card, and then names
// schedules by three tab-separated fields: the spec's line, the kernel and the words. The output has the same form.
//
//   upfuse_schedules card                 describes this machine's card, with the plans that UPFUSE_PLAN_FOR names
//   upfuse_schedules count SPECS LIST     adds the work of each schedule, term by term
//   upfuse_schedules time SPECS LIST      adds its microseconds, and leaves out those that spill

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/CommandLine.h>

#include <deque>
#include <future>
#include <set>

#include "compiler/passes/passes.h"
#include "compiler/planner.h"
#include "ir/spec/reader.h"
#include "ir/text.h"
#include "runtime/files/file_io.h"
#include "runtime/tune/proving_ground.h"
#include "runtime/tune/spill_check.h"

namespace {

namespace cl = llvm::cl;
using namespace upfuse;
using namespace upfuse::compiler;

cl::opt<std::string> command(cl::Positional, cl::Required, cl::desc("card|count|time"));
cl::opt<std::string> specs(cl::Positional, cl::desc("SPECS"));
cl::opt<std::string> list(cl::Positional, cl::desc("LIST"));
cl::opt<unsigned> rivals("rivals", cl::desc("Also count this many of each engine's likeliest schedules"));
cl::opt<unsigned> first_line("from", cl::desc("The first line whose rivals are counted"));

/// How much slower than its engine's likeliest a listed schedule may be estimated, and any other than the kernel's.
constexpr double kListedRange = 4, kRivalRange = 2;

using Keys = std::set<std::string>;

struct Layer {
  size_t line;
  /// "conv", "conv2" and so on, or "pass" for the first kernel without one that cuDNN's route has a choice for.
  std::string kind;
  KernelProblem problem;
  std::vector<Schedule> schedules = {};
  std::vector<runtime::CompiledPlan> compiled = {};

  [[nodiscard]] std::string key(const Choices& choices) const { return str(line, "\t", kind, "\t", choices.text()); }
};

std::vector<std::string> lines_of(const std::string& path) {
  const auto file = read_file(path);
  const auto lines = llvm::split(file->getBuffer().rtrim(), '\n');
  return {lines.begin(), lines.end()};
}

void add_layers(std::deque<Layer>& all, size_t line, const std::string& yaml, const Target& target) {
  const ir::Spec spec = ir::read_spec(yaml, str("line ", line + 1));
  // Chains are as long as they can be, so that they do not change with the rates.
  const Forecaster longest = [&](const KernelProblem& problem) {
    return Forecast{problem.group.kind == Group::Chain ? 1.0 : 10.0, forecast(problem, target, {}).obstacle};
  };
  const bool is_chain = spec.name.starts_with("chain");
  const Partition parts =
      partition(spec, optimise(spec, {}).graph, target, {}, is_chain ? longest : Forecaster(), true);
  size_t count = 0;
  for (const Partition::Part& part : parts.parts) {
    if (part.task.problem.convolves())
      all.push_back({line, ++count > 1 ? str("conv", count) : "conv", part.task.problem});
  }
  if (count != 1 || is_chain) return;
  const KernelProblem& problem = all.back().problem;
  if (line % 4 != 1 || problem.group.kind != Group::Tile || problem.anchor().as<ir::Convolution>()->reshaped) return;
  find_schedules(problem, target, {Route::Auto, Choices::parse("cudnn layout=channels_last")})[0].code(
      [&](const KernelProblem& pass) {
        if (all.back().kind == "conv" && (pass.changes_layout() || pass.group.kind == Group::Tile))
          all.push_back({line, "pass", pass});
        return solve_by_estimate(pass, target, {});
      });
}

std::vector<Choices> engines_for(const Layer& layer, const Target& target) {
  if (layer.kind == "pass") return {Choices()};
  if (layer.problem.group.kind == Group::Chain) return {{Engine::Chain}};
  std::vector<Choices> engines{Choices::parse("tma orientation=channels"),
                               Choices::parse("tma orientation=cells"),
                               Choices::parse("tma outputs=2"),
                               Choices::parse("tma outputs=4"),
                               {target.has_wgmma() ? Engine::Wgmma : Engine::Mma},
                               {Engine::Fma},
                               {Engine::Depthwise}};
  // cuDNN would use instructions that the other card lacks.
  if (target.stand_in == 0) engines.push_back({Engine::Cudnn});
  return engines;
}

bool has_prefix(const Keys& keys, const std::string& prefix) {
  const auto next = keys.lower_bound(prefix);
  return next != keys.end() && next->starts_with(prefix);
}

void find_listed_and_rivals(Layer& layer, const Keys& listed, const Target& target) {
  const bool wants_rivals = rivals > 0 && layer.line >= first_line;
  const Route route = target.stand_in == 0 ? Route::Auto : Route::Fused;
  const double slowest = wants_rivals ? kRivalRange * find_schedules(layer.problem, target, {route})[0].seconds : 0;
  for (const Choices& engine : engines_for(layer, target)) try {
      if (!wants_rivals && !has_prefix(listed, layer.key({engine.engine}))) continue;
      size_t rank = 0;
      for (Schedule& schedule : find_schedules(layer.problem, target, {Route::Auto, engine}, kListedRange)) {
        if ((rank++ < rivals && schedule.seconds < slowest) || listed.contains(layer.key(schedule.choices)))
          layer.schedules.push_back(std::move(schedule));
      }
    } catch (const NoSchedule&) {
      continue;
    }
}

runtime::CompiledPlan compile(const Layer& layer, const Schedule& schedule, const Target& target) {
  const Solve solve = [&](const KernelProblem& part) { return solve_by_estimate(part, target, {}); };
  const auto code = std::make_shared<const KernelCode>(runtime::least_spilling(schedule, target, solve));
  return runtime::compile_alone(layer.problem, code, target);
}

void time(const runtime::Context& context, const Layer& layer) {
  if (layer.schedules.empty()) return;
  runtime::ProvingGround ground(context, layer.problem);
  for (size_t i = 0; i < layer.schedules.size(); ++i) {
    const Plan& plan = *layer.compiled[i].plan;
    if (runtime::spilled_bytes(plan, plan.target) > runtime::harmless_bytes(layer.problem, plan.target)) continue;
    try {
      llvm::outs() << str(layer.key(layer.schedules[i].choices), "\t",
                          fixed_text(ground.median_ms(layer.compiled[i]) * 1e3, 1), "\n");
    } catch (const Error& error) {
      llvm::errs() << str(layer.key(layer.schedules[i].choices), ": ", error.what(), "\n");
    }
  }
  llvm::outs().flush();
}

/// Compiles on all cores, some layers at a time, while the layers before are timed.
void time_all(std::deque<Layer>& all, const Target& target) {
  constexpr size_t kTogether = 32;
  const runtime::Context context(-1);
  runtime::Reporter reporter;
  std::future<void> timing = std::async([] {});
  for (size_t first = 0; first < all.size(); first += kTogether) {
    const size_t end = std::min(all.size(), first + kTogether);
    std::vector<std::pair<Layer*, size_t>> work;
    for (size_t i = first; i < end; ++i) {
      all[i].compiled.resize(all[i].schedules.size());
      for (size_t j = 0; j < all[i].schedules.size(); ++j) work.emplace_back(&all[i], j);
    }
    reporter.for_each("compiling", work.size(), [&](size_t i) {
      Layer& layer = *work[i].first;
      layer.compiled[work[i].second] = compile(layer, layer.schedules[work[i].second], target);
    });
    timing.get();
    timing = std::async(std::launch::async, [&, first, end] {
      for (size_t i = first; i < end; ++i) time(context, all[i]);
    });
  }
  timing.get();
}

void count_all(const std::deque<Layer>& all) {
  llvm::outs() << "line\tkind\tschedule";
  for (size_t i = 0; i < kTerms; ++i) {
    const TermInfo& info = info_of(static_cast<Term>(i));
    llvm::outs() << str("\t", info.name, ":", static_cast<int>(info.resource), info.is_in_bytes ? ":bytes" : ":cycles");
  }
  for (const Layer& layer : all) {
    for (const Schedule& schedule : layer.schedules) {
      llvm::outs() << "\n" << layer.key(schedule.choices);
      for (const double count : schedule.work.counts) llvm::outs() << "\t" << exact_text(static_cast<float>(count));
    }
  }
  llvm::outs() << "\n";
}

/// The architecture of the plans comes first, and that of the card after its bytes per second.
std::string heading_of(const runtime::Context& context) {
  const Target target = context.planned_target();
  return str("# ", context.card(), "\t", target.architecture, "\t", target.multiprocessors, "\t",
             fixed_text(target.cycles_per_second, 0), "\t", fixed_text(target.memory_bytes_per_second, 0), "\t",
             target.machine(), "\t", fixed_text(target.tensor_rate, 0), "\t", fixed_text(target.mma_rate, 1));
}

Target target_of(llvm::StringRef heading) {
  llvm::SmallVector<llvm::StringRef> fields;
  heading.split(fields, '\t');
  if (fields.size() != 8) fail("LIST must start with its card");
  Target target = Target::named(fields[5].str()).standing_in_for(fields[1].str());
  target.multiprocessors = std::stoi(fields[2].str());
  target.cycles_per_second = std::stod(fields[3].str());
  target.memory_bytes_per_second = std::stod(fields[4].str());
  target.tensor_rate = std::stod(fields[6].str());
  target.mma_rate = std::stod(fields[7].str());
  return target;
}

}  // namespace

int main(int argc, char** argv) try {
  cl::ParseCommandLineOptions(argc, argv);
  if (command == "card") {
    llvm::outs() << heading_of(runtime::Context(-1)) << "\n";
    return 0;
  }
  const std::vector<std::string> lines = lines_of(list);
  const Target target = target_of(lines.at(0));
  const Keys listed(lines.begin() + 1, lines.end());
  std::deque<Layer> all;
  size_t line = 0;
  for (const std::string& yaml : lines_of(specs)) {
    if ((rivals > 0 && line >= first_line) || has_prefix(listed, str(line, "\t"))) add_layers(all, line, yaml, target);
    ++line;
  }
  runtime::Reporter().for_each("planning", all.size(),
                               [&](size_t i) { find_listed_and_rivals(all[i], listed, target); });
  command == "count" ? count_all(all) : time_all(all, target);
} catch (const std::exception& error) {
  llvm::errs() << error.what() << "\n";
  return 1;
}
