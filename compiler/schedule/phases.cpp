#include "compiler/schedule/phases.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace upfuse::compiler {
namespace {

// Products are written out as code, so these bound the compile time.
constexpr int64_t kMaxProducts = 400;
constexpr int64_t kMaxPasses = 2048;
constexpr int64_t kMaxTapsOfAxis = 1 << 20;
constexpr int64_t kMaxPhases = 32;

Cells cut(const TileProblem& problem, const Triple& origin) {
  Cells cells{};
  cells.origin = origin;
  for (size_t i = 0; i < 3; ++i) {
    const ir::ConvAxis& axis = problem.axes[i];
    cells.cell[i] = std::lcm(axis.up / std::gcd(axis.up, axis.down), problem.pool[i]);
    cells.step[i] = cells.cell[i] * axis.down / axis.up;
    const int64_t start = axis.down * origin[i] + axis.shift;
    const int64_t reach = axis.dilation * (axis.kernel - 1);
    cells.first_offset[i] = ceil_div(start - std::max<int64_t>(reach, 0), axis.up);
    cells.last_offset[i] = floor_div(start + axis.down * (cells.cell[i] - 1) - std::min<int64_t>(reach, 0), axis.up);
    cells.count[i] = ceil_div(problem.output[i] - origin[i], cells.cell[i]);
  }
  return cells;
}

/// Cells may start at the tensor's edge, or where the taps start if their phases then share more inputs.
std::set<Triple> origin_choices(const TileProblem& problem) {
  const Cells plain = cut(problem, {});
  Triple at_taps{};
  for (size_t i = 0; i < 3; ++i) {
    const ir::ConvAxis& axis = problem.axes[i];
    if (problem.pool[i] > 1 || axis.down > 1) continue;
    at_taps[i] = floor_div(axis.shift, axis.up) * axis.up - axis.shift;
    const Cells moved = cut(problem, at_taps);
    if (moved.last_offset[i] - moved.first_offset[i] >= plain.last_offset[i] - plain.first_offset[i]) at_taps[i] = 0;
  }
  return {Triple{}, at_taps, Triple{at_taps[0], at_taps[1], 0}};
}

/// Passes take whole rows of phases before they take several, since rows are what stores want.
std::set<Triple> pass_choices(const Triple& cell, const Triple& pool) {
  std::set<Triple> choices{pool, {pool[0], pool[1], cell[2]}, {pool[0], cell[1], cell[2]}, cell};
  for (int64_t width = pool[2]; width < std::min(cell[2], kMaxPhases + 1); width += pool[2]) {
    if (cell[2] % width == 0) choices.insert({pool[0], pool[1], width});
  }
  std::erase_if(choices, [](const Triple& pass) { return volume(pass) > kMaxPhases; });
  return choices;
}

/// For each phase of an axis, its tap at each offset.
using AxisTaps = std::vector<std::map<int64_t, int64_t>>;

AxisTaps taps_along(const ir::ConvAxis& axis, int64_t cell, int64_t origin) {
  AxisTaps phases(cell);
  for (int64_t phase = 0; phase < cell; ++phase) {
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      const int64_t distance = axis.down * (phase + origin) + axis.shift - axis.dilation * tap;
      if (distance % axis.up == 0) phases[phase][distance / axis.up] = tap;
    }
  }
  return phases;
}

Triple point_of(const Triple& box, int64_t index) {
  return {index / (box[1] * box[2]), index / box[2] % box[1], index % box[2]};
}

/// A phase's tap in each pass at each offset.
using PhaseTaps = std::map<std::pair<int64_t, Triple>, int64_t>;

/// Deals the phases into chains, in which each needs only offsets that the one before it needs too. The phases that
/// share an offset are then the start of a chain, and one instruction serves them: ptxas lets wgmmas overlap only if
/// the registers of any two start at the same place or are disjoint.
std::vector<Ints> chain_phases(const std::vector<PhaseTaps>& phases, int64_t longest) {
  Ints order(phases.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return phases[a].size() > phases[b].size(); });
  std::vector<Ints> chains;
  for (const int64_t phase : order) {
    const auto fits = [&](const Ints& chain) {
      const PhaseTaps& last = phases[chain.back()];
      return std::ssize(chain) < longest &&
             std::includes(last.begin(), last.end(), phases[phase].begin(), phases[phase].end(), last.value_comp());
    };
    const auto chain = std::find_if(chains.begin(), chains.end(), fits);
    (chain == chains.end() ? chains.emplace_back() : *chain).push_back(phase);
  }
  return chains;
}

std::vector<PhaseTaps> taps_of_phases(const TileProblem& problem, const Cells& cells,
                                      const std::array<AxisTaps, 3>& taps) {
  const Triple passes{cells.cell[0] / cells.pass[0], cells.cell[1] / cells.pass[1], cells.cell[2] / cells.pass[2]};
  std::vector<PhaseTaps> phases(volume(cells.pass));
  for (int64_t index = 0; index < volume(cells.cell); ++index) {
    const int64_t pass = index / volume(cells.pass);
    const int64_t phase = index % volume(cells.pass);
    const auto along = [&](size_t i) -> const auto& {
      return taps[i][point_of(passes, pass)[i] * cells.pass[i] + point_of(cells.pass, phase)[i]];
    };
    for (const auto& [d, kd] : along(0)) {
      for (const auto& [h, kh] : along(1)) {
        for (const auto& [w, kw] : along(2)) {
          phases[phase][{pass, {d, h, w}}] = (kd * problem.axes[1].kernel + kh) * problem.axes[2].kernel + kw;
        }
      }
    }
  }
  return phases;
}

}  // namespace

std::vector<Cells> cell_choices(const TileProblem& problem) {
  std::vector<Cells> choices;
  for (const Triple& origin : origin_choices(problem)) {
    Cells cells = cut(problem, origin);
    for (const Triple& pass : pass_choices(cells.cell, problem.pool)) {
      cells.pass = pass;
      choices.push_back(cells);
    }
  }
  return choices;
}

std::shared_ptr<const PassTable> make_pass_table(const TileProblem& problem, const Cells& cells, int64_t most_slots) {
  if (cells.passes() > kMaxPasses) return nullptr;
  auto table = std::make_shared<PassTable>();
  std::array<AxisTaps, 3> taps;
  double offsets = 1;
  for (size_t i = 0; i < 3; ++i) {
    if (cells.cell[i] * problem.axes[i].kernel > kMaxTapsOfAxis) return nullptr;
    taps[i] = taps_along(problem.axes[i], cells.cell[i], cells.origin[i]);
    std::set<int64_t> used;
    for (const auto& phase : taps[i]) {
      for (const auto& entry : phase) used.insert(entry.first);
    }
    table->offsets[i].assign(used.begin(), used.end());
    offsets *= static_cast<double>(used.size());
  }
  if (offsets == 0 || offsets > kMaxProducts) return nullptr;

  const std::vector<PhaseTaps> phases = taps_of_phases(problem, cells, taps);
  // Narrow products first: a change of shape costs a fence, and only what follows the last fence runs ahead.
  std::vector<std::multimap<int64_t, std::pair<Product, Ints>>> by_width(cells.passes());
  table->slot_of_phase.resize(phases.size());
  int64_t slot = 0;
  for (const Ints& chain : chain_phases(phases, most_slots)) {
    for (const auto& entry : phases[chain.front()]) {
      Ints shared;
      for (const int64_t phase : chain) {
        if (phases[phase].contains(entry.first)) shared.push_back(phases[phase].at(entry.first));
      }
      const auto& [pass, offset] = entry.first;
      by_width[pass].insert({std::ssize(shared), {{offset, slot, std::ssize(shared)}, shared}});
    }
    for (const int64_t phase : chain) table->slot_of_phase[phase] = slot++;
  }

  int64_t written = 0;
  for (const auto& products : by_width) {
    std::vector<Product> routine;
    Ints& pass_taps = table->taps.emplace_back();
    for (const auto& entry : products) {
      routine.push_back(entry.second.first);
      pass_taps.insert(pass_taps.end(), entry.second.second.begin(), entry.second.second.end());
    }
    table->total_products += std::ssize(routine);
    table->total_slots += std::ssize(pass_taps);
    const auto known = std::find(table->routines.begin(), table->routines.end(), routine);
    table->routine_of_pass.push_back(static_cast<int>(known - table->routines.begin()));
    if (known != table->routines.end()) continue;
    written += std::ssize(routine);
    if (written > kMaxProducts) return nullptr;
    table->routines.push_back(std::move(routine));
  }
  return table;
}

}  // namespace upfuse::compiler
