// The part of fit.py that needs the compiler. Each line of its input is a spec, and each line of its output has a
// schedule of one of that spec's kernels, as tab-separated fields.
//
//   upfuse_schedules time SPECS      draws schedules and times them:     line, kernel, schedule, microseconds
//   upfuse_schedules count SPECS     counts the work of those in --timed: line, kernel, schedule, terms
//   upfuse_schedules compile SPECS   fills the cache for `time`, without the card that --timed names

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/CommandLine.h>

#include <deque>
#include <future>
#include <mutex>
#include <numeric>
#include <random>
#include <set>

#include "compiler/passes/passes.h"
#include "compiler/planner.h"
#include "ir/spec/reader.h"
#include "ir/text.h"
#include "runtime/files/file_io.h"
#include "runtime/tune/proving_ground.h"

namespace {

namespace cl = llvm::cl;
using namespace upfuse;
using namespace upfuse::compiler;

cl::opt<std::string> command(cl::Positional, cl::Required, cl::desc("time|count|compile"));
cl::opt<std::string> specs(cl::Positional, cl::Required, cl::desc("SPECS"));
cl::opt<std::string> timed("timed", cl::desc("Earlier output of time: count only those, or time only others"));
cl::opt<std::string> wanted("schedule", cl::desc("Words that each schedule must have"));
cl::opt<unsigned> first_line("from", cl::desc("The first line to take"));
cl::opt<unsigned> samples("samples", cl::init(4), cl::desc("Schedules of each engine, beside its likeliest"));
cl::opt<double> range("range", cl::init(1.5), cl::desc("How much slower than that they may be estimated"));
cl::opt<double> reach("reach", cl::init(2), cl::desc("How much slower than the best engine another may be estimated"));

struct Layer {
  size_t line;
  /// "conv", "conv2" and so on, or "pass" for the first kernel without one that cuDNN's route has a choice for.
  std::string kind;
  KernelProblem problem;
  std::vector<Schedule> schedules = {};
  std::vector<runtime::CompiledPlan> compiled = {};

  [[nodiscard]] std::string key(const Schedule& schedule) const { return str(line, "\t", kind, "\t", schedule.words); }
};

std::vector<std::string> lines_of(const std::string& path) {
  if (path.empty()) return {};
  const auto file = read_file(path);
  const auto lines = llvm::split(file->getBuffer().rtrim(), '\n');
  return {lines.begin(), lines.end()};
}

void add_layers(std::deque<Layer>& all, size_t line, const std::string& yaml, const Target& target) {
  const ir::Spec spec = ir::read_spec(yaml, str("line ", line + 1));
  const Partition parts = partition(spec, optimise(spec, {}).graph, target, {});
  size_t count = 0;
  for (const Partition::Part& part : parts.parts) {
    if (part.task.problem.convolves())
      all.push_back({line, ++count > 1 ? str("conv", count) : "conv", part.task.problem});
  }
  if (count != 1) return;
  const KernelProblem& problem = all.back().problem;
  if (line % 4 != 1 || !wanted.empty() || problem.anchor().as<ir::Convolution>()->reshaped) return;
  find_schedules(problem, target, {Route::Auto, "cudnn layout=channels_last"})[0].code([&](const KernelProblem& pass) {
    if (all.back().kind == "conv" && (pass.changes_layout() || pass.group.kind == Group::Tile))
      all.push_back({line, "pass", pass});
    return solve_by_estimate(pass, target, {});
  });
}

std::vector<Schedule> schedules_of(const Layer& layer, const std::string& engine, double within,
                                   const Target& target) try {
  return find_schedules(layer.problem, target, {Route::Auto, str(engine, " ", wanted)}, within);
} catch (const NoSchedule&) {
  return {};
}

std::vector<std::string> engines_for(const Layer& layer, const Target& target) {
  if (layer.kind == "pass") return {""};
  return {"tma", target.has_wgmma() ? "wgmma" : "mma", "fma", "cudnn"};
}

/// The schedules that would win most often if the rates were somewhat wrong, which is how a fit errs.
std::vector<size_t> likely_winners(llvm::ArrayRef<Schedule> schedules, size_t most, std::mt19937& random,
                                   const Target& target) {
  constexpr int kTrials = 300;
  std::vector<int> wins(schedules.size());
  for (int trial = 0; trial < kTrials; ++trial) {
    std::lognormal_distribution<double> error(0, 0.2 + 0.3 * (trial % 4));
    std::array<double, kTerms> errors{};
    for (double& factor : errors) factor = error(random);
    std::vector<double> seconds;
    for (const Schedule& schedule : schedules) {
      Work work = schedule.work;
      for (size_t term = 0; term < kTerms; ++term) work.counts[term] *= errors[term];
      seconds.push_back(work.seconds(target));
    }
    ++wins[std::min_element(seconds.begin(), seconds.end()) - seconds.begin()];
  }
  std::vector<size_t> order(schedules.size());
  std::iota(order.begin(), order.end(), 0);
  llvm::stable_sort(order, [&](size_t a, size_t b) { return wins[a] > wins[b]; });
  order.resize(std::min(order.size(), most));
  return order;
}

void draw_schedules(Layer& layer, const std::set<std::string>& known, const Target& target) {
  std::mt19937 random(layer.line + known.size());
  const double least = find_schedules(layer.problem, target, {})[0].seconds;
  for (const std::string& engine : engines_for(layer, target)) {
    std::vector<Schedule> schedules = schedules_of(layer, engine, range, target);
    if (schedules.empty() || schedules[0].seconds > reach * least) continue;
    constexpr size_t kMostRivals = 4000;
    const size_t count = engine == "tma" ? samples / 2 : samples;
    std::set<size_t> drawn{0};
    const auto rivals = llvm::ArrayRef<Schedule>(schedules).take_front(kMostRivals);
    for (const size_t index : likely_winners(rivals, count - count / 4, random, target)) drawn.insert(index);
    for (size_t i = 0; i < count / 4; ++i) drawn.insert(random() % schedules.size());
    for (const size_t index : drawn) {
      if (!known.contains(layer.key(schedules[index]))) layer.schedules.push_back(schedules[index]);
    }
  }
}

runtime::CompiledPlan compile(const Layer& layer, const Schedule& schedule, const Target& target) {
  const Solve solve = [&](const KernelProblem& part) { return solve_by_estimate(part, target, {}); };
  const std::array<Solution, 1> code{std::make_shared<const KernelCode>(schedule.code(solve))};
  runtime::CompiledPlan compiled{std::make_shared<const Plan>(assemble(
                                     std::make_shared<const Partition>(partition_of(layer.problem)), code, target)),
                                 {}};
  for (const Kernel& kernel : compiled.plan->kernels)
    compiled.cubins.push_back(runtime::cubin_of(kernel.source, target));
  return compiled;
}

void time(const runtime::Context& context, const Layer& layer) {
  if (layer.schedules.empty()) return;
  runtime::ProvingGround ground(context, layer.problem);
  for (size_t i = 0; i < layer.schedules.size(); ++i) {
    if (runtime::spilled_bytes(*layer.compiled[i].plan, context.target()) > 0) continue;
    try {
      llvm::outs() << str(layer.key(layer.schedules[i]), "\t", fixed_text(ground.median_ms(layer.compiled[i]) * 1e3, 1),
                          "\n");
    } catch (const Error& error) {
      llvm::errs() << str(layer.key(layer.schedules[i]), ": ", error.what(), "\n");
    }
  }
  llvm::outs().flush();
}

/// Compiles on all cores, some layers at a time, while the layers before are timed.
void time_all(const std::optional<runtime::Context>& context, std::deque<Layer>& all,
              const std::set<std::string>& known, const Target& target) {
  constexpr size_t kTogether = 16;
  runtime::Reporter reporter;
  reporter.for_each("planning", all.size(), [&](size_t i) { draw_schedules(all[i], known, target); });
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
      for (size_t i = first; i < end && context; ++i) time(*context, all[i]);
    });
  }
  timing.get();
}

void count_all(std::deque<Layer>& all, const std::set<std::string>& known, const Target& target) {
  llvm::outs() << "line\tkind\tschedule";
  for (size_t i = 0; i < kTerms; ++i) {
    const TermInfo& info = info_of(static_cast<Term>(i));
    llvm::outs() << str("\t", info.name, ":", static_cast<int>(info.resource), info.is_in_bytes ? ":bytes" : ":cycles");
  }
  llvm::outs() << "\n";
  std::mutex mutex;
  runtime::Reporter().for_each("planning", all.size(), [&](size_t i) {
    for (const std::string& engine : engines_for(all[i], target)) {
      for (const Schedule& schedule : schedules_of(all[i], engine, range, target)) {
        if (!known.contains(all[i].key(schedule))) continue;
        std::string line = all[i].key(schedule);
        for (const double count : schedule.work.counts) line += "\t" + exact_text(static_cast<float>(count));
        const std::lock_guard lock(mutex);
        llvm::outs() << line << "\n";
      }
    }
  });
}

/// The first line of timings.
std::string heading_of(const runtime::Context& context) {
  const Target target = context.target();
  return str("# ", context.card(), "\t", target.architecture, "\t", target.multiprocessors, "\t",
             fixed_text(target.cycles_per_second, 0), "\t", fixed_text(target.memory_bytes_per_second, 0));
}

Target target_of(llvm::StringRef heading) {
  llvm::SmallVector<llvm::StringRef> fields;
  heading.split(fields, '\t');
  if (fields.size() != 5) fail("--timed must name a file that starts with its card");
  Target target = Target::named(fields[1].str());
  target.multiprocessors = std::stoi(fields[2].str());
  target.memory_bytes_per_second = std::stod(fields[4].str());
  return target;
}

}  // namespace

int main(int argc, char** argv) try {
  cl::ParseCommandLineOptions(argc, argv);
  const std::optional<runtime::Context> context =
      command == "time" ? std::optional(runtime::Context(-1)) : std::nullopt;
  const std::vector<std::string> earlier = lines_of(timed);
  const Target target = context ? context->target() : target_of(earlier.empty() ? "" : earlier[0]);
  std::set<std::string> known;
  for (const std::string& line : earlier) known.insert(line.substr(0, line.rfind('\t')));
  std::deque<Layer> all;
  size_t line = 0;
  for (const std::string& yaml : lines_of(specs)) {
    if (line++ >= first_line) add_layers(all, line - 1, yaml, target);
  }
  if (context) llvm::outs() << heading_of(*context) << "\n";
  command == "count" ? count_all(all, known, target) : time_all(context, all, known, target);
} catch (const std::exception& error) {
  llvm::errs() << error.what() << "\n";
  return 1;
}
