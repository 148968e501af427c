// Times schedules of each convolution in some specs, and prints a line of JSON for each.

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/CommandLine.h>

#include <deque>
#include <random>

#include "compiler/planner.h"
#include "ir/spec/reader.h"
#include "ir/text.h"
#include "runtime/files/file_io.h"
#include "runtime/tune/proving_ground.h"

namespace {

namespace cl = llvm::cl;
using namespace upfuse;
using namespace upfuse::compiler;

cl::opt<std::string> layers(cl::Positional, cl::Required, cl::desc("FILE, with a spec on each line"));
cl::list<std::string> engines("engines", cl::CommaSeparated, cl::OneOrMore,
                              cl::desc("Words that pick each set of schedules"));
cl::opt<unsigned> samples("samples", cl::init(4), cl::desc("Random schedules of each set, beside its likeliest"));
cl::opt<double> range("range", cl::init(1.5), cl::desc("How much slower than the likeliest they may be estimated"));

struct Candidate {
  Schedule schedule;
  runtime::CompiledPlan compiled = {};
};

struct Layer {
  size_t line;
  KernelProblem problem;
  std::vector<Candidate> candidates = {};
};

void add_layers(std::deque<Layer>& all, size_t line, const std::string& yaml, const Target& target) {
  const Plan plan = make_plan(ir::read_spec(yaml, str("line ", line + 1)), target, {});
  for (const Partition::Part& part : plan.partition->parts) {
    const auto is_same = [&](const Layer& other) { return describe(other.problem) == describe(part.task.problem); };
    if (part.task.problem.convolves() && llvm::none_of(all, is_same)) all.push_back({line, part.task.problem});
  }
}

void choose_candidates(Layer& layer, const Target& target) {
  std::mt19937 random(layer.line);
  for (const std::string& words : engines) {
    try {
      std::vector<Schedule> schedules = find_schedules(layer.problem, target, {Route::Auto, words}, range);
      std::shuffle(schedules.begin() + 1, schedules.end(), random);
      for (size_t i = 0; i < std::min<size_t>(samples + 1, schedules.size()); ++i) {
        if (!std::isinf(schedules[i].seconds)) layer.candidates.push_back({schedules[i]});
      }
    } catch (const NoSchedule&) {
      // Not every engine serves every layer.
    }
  }
}

void compile(const Layer& layer, Candidate& candidate, const Target& target) {
  const Solve solve = [&](const KernelProblem& part) { return solve_by_estimate(part, target, {}); };
  const auto alone = std::make_shared<const Partition>(partition_of(layer.problem));
  const std::array<Solution, 1> code{std::make_shared<const KernelCode>(candidate.schedule.code(solve))};
  candidate.compiled.plan = std::make_shared<const Plan>(assemble(alone, code, target));
  for (const Kernel& kernel : candidate.compiled.plan->kernels)
    candidate.compiled.cubins.push_back(runtime::cubin_of(kernel.source, target));
}

void time(const runtime::Context& context, const Layer& layer) {
  runtime::ProvingGround ground(context, layer.problem);
  for (const Candidate& candidate : layer.candidates) {
    const Plan& plan = *candidate.compiled.plan;
    const Step& main = *llvm::find_if(plan.steps, [](const Step& step) { return step.multiplies > 0; });
    std::string outcome;
    try {
      outcome = str("\"us\": ", fixed_text(ground.median_ms(candidate.compiled) * 1e3, 1));
    } catch (const Error& error) {
      outcome = str("\"error\": \"", printable(error.what()), "\"");
    }
    llvm::outs() << str("{\"line\": ", layer.line, ", \"kernel\": \"", plan.name_of(main),
                        "\", \"multiplies\": ", fixed_text(main.multiplies, 0), ", \"schedule\": \"",
                        candidate.schedule.words,
                        "\", \"estimate_us\": ", fixed_text(candidate.schedule.seconds * 1e6, 1), ", ", outcome, "}\n");
    llvm::outs().flush();
  }
}

}  // namespace

int main(int argc, char** argv) try {
  cl::ParseCommandLineOptions(argc, argv);
  const runtime::Context context(-1);
  const Target target = context.target();
  std::deque<Layer> all;
  size_t line = 0;
  const auto file = read_file(layers);
  for (const llvm::StringRef yaml : llvm::split(file->getBuffer().rtrim(), '\n'))
    add_layers(all, line++, yaml.str(), target);

  runtime::Reporter reporter({.watch = draw_progress_bar});
  reporter.for_each("planning", all.size(), [&](size_t i) { choose_candidates(all[i], target); });
  std::vector<std::pair<const Layer*, Candidate*>> work;
  for (Layer& layer : all) {
    for (Candidate& candidate : layer.candidates) work.emplace_back(&layer, &candidate);
  }
  reporter.for_each("compiling", work.size(), [&](size_t i) { compile(*work[i].first, *work[i].second, target); });
  for (const Layer& layer : all) time(context, layer);
} catch (const std::exception& error) {
  llvm::errs() << error.what() << "\n";
  return 1;
}
