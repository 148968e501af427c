#include "compiler/partition/division.h"

#include <llvm/ADT/STLExtras.h>

#include <numeric>
#include <set>

#include "compiler/partition/epilogues.h"
#include "compiler/problem/extractor.h"
#include "compiler/problem/narrowing.h"
#include "compiler/problem/tile_problem.h"
#include "compiler/problem/winograd.h"

namespace upfuse::compiler {
namespace {

using namespace ir;

struct WinogradAxis {
  int axis;
  int64_t outputs;
};

/// Makes tasks one after another. Each finds stored what the earlier ones have written.
class Divider {
 public:
  explicit Divider(const KernelProblem& problem) : problem_(problem), graph_(problem.graph) {}

  /// Hands on the members that pool or reduce or follow such. Empty if they read several of the kernel's values.
  std::optional<Division> hand_on(const Abilities& abilities, std::optional<WinogradAxis> along = {}) && {
    auto [early, late] = abilities.pools_and_reduces ? std::pair(problem_.group, Group()) : part_at_pools();
    std::set<NodeId> handed_on;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!late.serves(id)) continue;
      llvm::copy_if(graph_[id].operands, std::inserter(handed_on, handed_on.end()),
                    [&, &own = early](NodeId operand) { return own.serves(operand); });
    }
    if (handed_on.size() > 1) return {};
    std::optional<Stored> transformed;
    if (along) {
      transformed = transform_input(*along);
    } else {
      prepare_input(abilities);
    }
    if (division_.tasks.empty() && handed_on.empty()) return Division();
    Extractor::Results own = results_of(early), later = results_of(late);
    for (const NodeId id : handed_on) {
      late.anchor = id;
      late.members[id] = {};
      if (!llvm::is_contained(graph_.outputs, id))
        own.emplace_back(id, add_padded_temporary(graph_[id].shape, graph_[id].dtype));
    }
    Extractor core = extractor();
    if (transformed)
      core.replace_convolution(
          early.anchor, winograd::after_transform(*problem_.anchor().as<Convolution>(), along->axis, along->outputs),
          *transformed);
    add_task(std::move(core), early, own);
    if (!later.empty()) add_task(extractor(), late, later);
    return std::move(division_);
  }

  Division split_sum(const Abilities& abilities, int64_t splits) && {
    prepare_input(abilities);
    const Node& conv = problem_.anchor();
    Node grouped = conv;
    std::get<Convolution>(grouped.detail).groups = division_.k_splits = splits;
    grouped.shape[1] = conv.shape[1] * splits;
    grouped.operands[Convolution::Bias] = graph_.constant(0);
    const NodeId id = graph_.add(grouped);
    const Stored sums = add_padded_temporary(grouped.shape, DType::Float32);
    add_task(extractor(), {Group::Tile, id, {{id, {}}}}, {{id, sums}});

    std::vector<Stored> terms;
    for (int64_t i = 0; i < splits; ++i)
      terms.push_back({sums.buffer, sums.view.part(1, conv.shape[1] * i, conv.shape[1])});
    Extractor tail = extractor();
    tail.replace_by_sum(problem_.group.anchor, terms, conv.operands[Convolution::Bias]);
    add_task(std::move(tail), problem_.group, problem_.all_results());
    return std::move(division_);
  }

  /// `layers` has a group for each convolution.
  Division end_chains_at(const std::vector<Group>& layers, const std::vector<size_t>& ends) && {
    division_.ends = ends;
    std::vector<Group> groups;
    size_t first = 0;
    for (const size_t end : ends) {
      Group& group = groups.emplace_back(Group{end > first + 1 ? Group::Chain : Group::Tile, layers[first].anchor});
      for (; first < end; ++first) group.members.insert(layers[first].members.begin(), layers[first].members.end());
    }
    const std::vector<size_t> readers = last_readers(groups);
    for (const Group& group : groups) {
      Extractor::Results results = results_of(group);
      for (const NodeId id : llvm::make_first_range(group.members)) {
        if (readers[id] > division_.tasks.size() && !llvm::is_contained(graph_.outputs, id))
          results.emplace_back(id, add_temporary({graph_[id].shape, graph_[id].dtype, Layout::ChannelsLast}));
      }
      add_task(extractor(), group, results);
      division_.tasks.back().problem.is_resized = problem_.is_resized;
    }
    return std::move(division_);
  }

 private:
  Stored add_temporary(const View& view) {
    division_.temporaries.push_back(Buffer::around(view, Buffer::Temporary));
    return {problem_.buffer_of_result(problem_.results.size() + division_.temporaries.size() - 1), view};
  }

  /// Its channels are padded to whole vectors of 16 bytes.
  Stored add_padded_temporary(const Shape& shape, DType dtype) {
    Shape whole = shape;
    whole[1] = round_up(shape[1].hint(), 16 / static_cast<int64_t>(size_of(dtype)));
    return add_temporary(View{whole, dtype, Layout::ChannelsLast}.part(1, 0, shape[1]));
  }

  [[nodiscard]] Extractor extractor() const {
    const auto lookup = [this](NodeId id) -> std::optional<Stored> {
      if (stored_.contains(id)) return stored_.at(id);
      return id < problem_.graph.size() ? problem_.operand(id) : std::nullopt;
    };
    return {graph_, lookup,
            [this](NodeId conv) { return problem_.operand(graph_[conv].operands[Convolution::Weight])->buffer; }};
  }

  void add_task(Extractor extractor, const Group& group, const Extractor::Results& results) {
    division_.tasks.push_back(std::move(extractor).extract(group, results));
    stored_.insert(results.begin(), results.end());
  }

  [[nodiscard]] Extractor::Results results_of(const Group& group) const {
    Extractor::Results results = problem_.all_results();
    std::erase_if(results, [&](const auto& result) { return !group.serves(result.first); });
    return results;
  }

  void prepare_input(const Abilities& abilities) {
    const DType dtype = problem_.anchor().operand_type();
    if (abilities.computes_input && !problem_.needs_pass && dtype == problem_.anchor().dtype) return;
    for (const NodeId x : problem_.frame_sources()) {
      if (const std::optional<Stored> input = problem_.operand(x); input && input->view.is_copyable(dtype)) continue;
      add_task(extractor(), map_of(x), {{x, add_padded_temporary(graph_[x].shape, dtype)}});
    }
    division_.core = division_.tasks.size();
  }

  /// A pass stores the combinations of the inputs. It applies the ops before the convolution, unless the layout
  /// changes.
  Stored transform_input(const WinogradAxis& along) {
    const NodeId x = problem_.anchor().operands[Convolution::Input];
    const auto is_turned = [&](BufferId id) { return !problem_.operands[id].has_order(Layout::ChannelsLast); };
    if (llvm::any_of(problem_.reads_of({x}).operands, is_turned)) prepare_input({.computes_input = false});
    const std::vector<NodeId> combinations =
        winograd::combine_inputs(graph_, problem_.group.anchor, along.axis, along.outputs);
    Shape shape = graph_[combinations[0]].shape;
    const Size channels = std::exchange(shape[1], shape[1] * std::ssize(combinations));
    Stored all = add_temporary({shape, problem_.anchor().operand_type(), Layout::ChannelsLast});
    Extractor::Results results;
    for (const NodeId id : combinations)
      results.push_back({id, {all.buffer, all.view.part(1, channels * std::ssize(results), channels)}});
    add_task(extractor(), map_of(combinations[0]), results);
    division_.core = division_.tasks.size();
    return all;
  }

  [[nodiscard]] std::pair<Group, Group> part_at_pools() const {
    Group early{Group::Tile, problem_.group.anchor}, late{Group::Tile};
    for (const auto& [id, level] : problem_.group.members) {
      const bool follows = llvm::any_of(graph_[id].operands, [&](NodeId operand) { return late.serves(operand); });
      (follows || level != Level{} ? late : early).members[id] = level;
    }
    for (const Group& statistic : problem_.group.statistics) {
      // A later one may read an earlier one.
      const bool follows = !late.statistics.empty() || late.serves(graph_[statistic.anchor].operands[0]);
      (follows ? late : early).statistics.push_back(statistic);
    }
    const Group all_early = early;
    if (!late.members.empty()) drop_cheap_tails(graph_, graph_.users(), early);
    for (const NodeId id : llvm::make_first_range(all_early.members)) {
      if (!early.members.contains(id)) late.members[id] = {};
    }
    return {early, late};
  }

  /// For each node, the last group that reads it, be it through nodes of no group.
  [[nodiscard]] std::vector<size_t> last_readers(const std::vector<Group>& groups) const {
    std::vector<size_t> readers(graph_.size());
    for (NodeId id = graph_.size(); id-- > 0;) {
      const auto own = llvm::find_if(groups, [&](const Group& group) { return group.serves(id); });
      const size_t reader = own != groups.end() ? own - groups.begin() : readers[id];
      for (const NodeId operand : graph_[id].operands) readers[operand] = std::max(readers[operand], reader);
    }
    return readers;
  }

  const KernelProblem& problem_;
  Graph graph_;
  std::map<NodeId, Stored> stored_;
  Division division_;
};

void add_direct(std::vector<Division>& divisions, const KernelProblem& problem, const Abilities& abilities) {
  constexpr int64_t kMostSplits = 12, kChunkBytes = 128;
  const Node& conv = problem.anchor();
  const int64_t bytes = problem.graph[conv.operands[Convolution::Input]].shape[1].hint() *
                        static_cast<int64_t>(size_of(conv.operand_type()));
  const int64_t most = conv.as<Convolution>()->groups > 1
                           ? 1
                           : std::min(kMostSplits, abilities.outputs_to_fill_card / elements(conv.shape).hint());
  for (int64_t splits = 2; splits <= most; ++splits) {
    if (bytes % (splits * kChunkBytes) == 0) divisions.push_back(Divider(problem).split_sum(abilities, splits));
  }
  if (std::optional<Division> whole = Divider(problem).hand_on(abilities)) divisions.push_back(std::move(*whole));
}

void add_winograd(std::vector<Division>& divisions, const KernelProblem& problem, int64_t outputs) {
  // Where one layer's input is that large, memory is dearer than multiplies.
  constexpr int64_t kMostBytes = int64_t{2} << 30;
  const Node& conv = problem.anchor();
  const int64_t inputs = elements(problem.graph[conv.operands[Convolution::Input]].shape).hint();
  if (inputs * static_cast<int64_t>(size_of(conv.operand_type())) / outputs * winograd::products_for(outputs) >
      kMostBytes)
    return;
  for (const int axis : winograd::axes_of(conv, outputs)) {
    // A cell would mix frames that have statistics of their own.
    if (axis == 0 && TileProblem(problem).separates_frames) continue;
    // A job has fewer channels then, and no room for a pool.
    for (const bool reduces : {true, false}) {
      if (reduces && (!problem.group.reduces() || volume(problem.group.pool()) > 1)) continue;
      if (std::optional<Division> own = Divider(problem).hand_on({false, reduces}, {{axis, outputs}}))
        divisions.push_back(std::move(*own));
    }
  }
}

}  // namespace

std::vector<Division> divide_convolution(const KernelProblem& problem, const Abilities& abilities) {
  const bool narrows = problem.range_factors && abilities.has_tensor_cores;
  const bool transforms = abilities.takes_winograd, is_wide = problem.anchor().dtype == DType::Float32;
  const KernelProblem narrow = narrows && (transforms || is_wide) ? narrowed(problem) : KernelProblem();
  std::vector<Division> divisions;
  // The likeliest come first, since each makes the search of the others shorter. F(4,3) loses a bit, so it needs
  // operands with more than the spec's.
  if (transforms && narrows && !is_wide) add_winograd(divisions, narrow, 4);
  if (transforms) add_winograd(divisions, narrows ? narrow : problem, 2);
  if (narrows && is_wide) add_direct(divisions, narrow, abilities);
  add_direct(divisions, problem, abilities);
  return divisions;
}

std::vector<Division> divide_chain(const KernelProblem& problem) {
  const std::vector<std::optional<size_t>> layer_of = problem.last_convolutions();
  std::vector<Group> layers;
  for (NodeId id = 0; id < problem.graph.size(); ++id) {
    if (problem.graph[id].as<Convolution>() != nullptr) layers.push_back({Group::Tile, id});
    if (layer_of[id] && problem.graph[id].as<Reindex>() == nullptr) layers[*layer_of[id]].members[id] = {};
  }
  std::vector<Division> divisions;
  for (size_t end = 1; end < layers.size(); ++end)
    divisions.push_back(Divider(problem).end_chains_at(layers, {end, layers.size()}));
  std::vector<size_t> each(layers.size());
  std::iota(each.begin(), each.end(), 1);
  if (layers.size() > 2) divisions.push_back(Divider(problem).end_chains_at(layers, each));
  return divisions;
}

}  // namespace upfuse::compiler
