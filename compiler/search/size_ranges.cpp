#include "compiler/search/size_ranges.h"

#include <llvm/ADT/STLExtras.h>

namespace upfuse::compiler {
namespace {

/// A schedule is kept while it takes at most this many times as long as the best.
constexpr double kTolerance = 1.12;
/// Each costs a compile.
constexpr size_t kMostRangesEachWay = 3;
/// Above this all waves are full, and below that only the launch is left.
constexpr double kSettledSeconds = 150e-6, kLaunchSeconds = 4.5e-6;
constexpr int64_t kMostElements = int64_t{1} << 28;

KernelProblem with_hints(const KernelProblem& problem, const Ints& hints) {
  Shape dims;
  for (int i = 0; i < std::ssize(hints); ++i) dims.push_back(Size::dim(i, hints[i]));
  const auto rehint = [&](Size& size) { size = size.with_dims(dims); };
  KernelProblem resized{{}, problem.group, problem.operands, problem.results, hints, /*is_resized=*/true};
  for (ir::NodeId id = 0; id < problem.graph.size(); ++id) {
    ir::Node node = problem.graph[id];
    node.for_each_size(rehint);
    resized.graph.add_as_it_is(std::move(node));
  }
  resized.graph.outputs = problem.graph.outputs;
  for (View& view : llvm::concat<View>(resized.operands, resized.results)) {
    for (Shape* sizes : {&view.shape, &view.whole, &view.start}) llvm::for_each(*sizes, rehint);
  }
  return resized;
}

/// With about `factor` times the pixels, or else the samples. Empty where that is no size at all.
std::optional<Ints> scaled_hints(const KernelProblem& problem, double factor) {
  const Shape& shape = problem.anchor().shape;
  Shape dims;
  int axes = 0;
  for (const Size& size : llvm::drop_begin(shape, 2)) size.list_dims(dims), axes += size.is_fixed() ? 0 : 1;
  if (dims.empty()) shape[0].list_dims(dims);
  Ints hints = problem.dim_hints;
  for (const Size& dim : dims)
    hints[dim.dim_index()] = std::llround(real(dim.hint()) * std::pow(factor, 1.0 / std::max(axes, 1)));
  if (dims.empty() || llvm::is_contained(hints, 0) || elements(shape).at(hints) > kMostElements) return {};
  for (ir::NodeId id = 0; id < problem.graph.size(); ++id) {
    if (llvm::any_of(problem.graph[id].shape, [&](const Size& size) { return size.at(hints) < 1; })) return {};
  }
  return hints;
}

/// Doubles or halves the size until it no longer matters. Each range's `border` is towards the problem's own size.
std::vector<SizeRange> walk(const KernelProblem& problem, const Target& target, std::string words, double step) {
  const Size extent = elements(problem.anchor().shape);
  std::vector<SizeRange> ranges;
  int64_t before = extent.hint();
  // A new range takes the best schedule of the size after, if that serves its first too.
  std::vector<std::string> of_new_range;
  for (double factor = step; const std::optional<Ints> hints = scaled_hints(problem, factor); factor *= step) {
    const KernelProblem resized = with_hints(problem, *hints);
    const int64_t now = extent.at(*hints);
    if ((step > 1 ? now <= before : now >= before) || !forecast(resized, target, {}).obstacle.empty()) break;
    std::vector<Schedule> good = find_schedules(resized, target, {}, kTolerance);
    const double slowest = good[0].seconds + (kTolerance - 1) * (good[0].seconds - hidden_seconds(target));
    std::erase_if(good, [&](const Schedule& schedule) { return schedule.seconds > slowest; });
    if (llvm::is_contained(of_new_range, good[0].words)) ranges.back().dim_hints = *hints, words = good[0].words;
    if (llvm::none_of(good, [&](const Schedule& schedule) { return schedule.words == words; })) {
      if (ranges.size() == kMostRangesEachWay) break;
      ranges.push_back({*hints, static_cast<int64_t>(std::ceil(std::sqrt(real(before) * real(now))))});
      words = good[0].words;
      of_new_range.clear();
      for (const Schedule& schedule : good) of_new_range.push_back(schedule.words);
    }
    if (step > 1 ? good[0].seconds > kSettledSeconds : good[0].seconds < kLaunchSeconds) break;
    before = now;
  }
  return ranges;
}

}  // namespace

std::vector<SizeRange> find_size_ranges(const KernelProblem& problem, const Target& target,
                                        const SearchOptions& options) {
  if (!problem.convolves() || problem.is_resized || elements(problem.anchor().shape).is_fixed() ||
      options.route == Route::Cudnn || !options.schedule.empty())
    return {};
  const std::string words = find_schedules(problem, target, options)[0].words;
  std::vector<SizeRange> ranges = walk(problem, target, words, 0.5);
  std::reverse(ranges.begin(), ranges.end());
  llvm::append_range(ranges, walk(problem, target, words, 2));
  return ranges;
}

void add_size_ranges(Partition& partition, std::span<const Solution> solutions_of_parts) {
  std::vector<Partition::Part> parts;
  for (size_t index = 0; index < partition.parts.size(); ++index) {
    const Partition::Part& usual = partition.parts[index];
    const std::vector<SizeRange>& ranges = solutions_of_parts[index]->size_ranges;
    const Size own = elements(usual.task.problem.anchor().shape);
    const Size extent = own.with_dims(usual.task.dims);
    const auto smaller = static_cast<size_t>(
        llvm::count_if(ranges, [&](const SizeRange& range) { return own.at(range.dim_hints) < own.hint(); }));
    for (size_t i = 0; i <= ranges.size(); ++i) {
      Partition::Part& part = parts.emplace_back(usual);
      if (i != smaller) part.task.problem = with_hints(usual.task.problem, ranges[i < smaller ? i : i - 1].dim_hints);
      if (ranges.empty()) continue;
      const Size above = i > 0 ? extent - ranges[i - 1].border : 0;
      part.runs_if = i < ranges.size() ? min(above, ranges[i].border - 1 - extent) : above;
    }
  }
  partition.parts = std::move(parts);
}

}  // namespace upfuse::compiler
