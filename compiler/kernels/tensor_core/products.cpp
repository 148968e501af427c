#include "compiler/kernels/tensor_core/products.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace upfuse::compiler {
namespace {

// Products are written out as code, so these bound the compile time.
constexpr int64_t kMaxProducts = 400;
constexpr int64_t kMaxPasses = 2048;
constexpr int64_t kMaxTapsOfAxis = 1 << 20;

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

/// Ordered by their number of slots, then by their taps.
using ProductsByTaps = std::multimap<std::pair<size_t, Ints>, Product>;

std::vector<Product> share_weights(const ProductsByTaps& products, Ints& taps) {
  std::vector<Product> routine;
  const Ints* previous = nullptr;
  for (const auto& [key, product] : products) {
    routine.emplace_back(product).shares_weights = previous != nullptr && *previous == key.second;
    if (!routine.back().shares_weights) taps.insert(taps.end(), key.second.begin(), key.second.end());
    previous = &key.second;
  }
  return routine;
}

/// Joins products that add to the same slots, two by two.
std::vector<Product> pair_up(const ProductsByTaps& products, Ints& taps, Ints& second_taps) {
  std::vector<Product> routine;
  // For a range of slots, the product that waits for a partner and the place of its taps.
  std::map<std::pair<int64_t, int64_t>, std::pair<size_t, int64_t>> single;
  for (const auto& [key, product] : products) {
    const Ints& own = key.second;
    const auto [place, is_new] =
        single.try_emplace({product.first_slot, product.slots}, routine.size(), std::ssize(taps));
    if (is_new) {
      routine.push_back(product);
      taps.insert(taps.end(), own.begin(), own.end());
      second_taps.resize(taps.size(), -1);
    } else {
      routine[place->second.first].second_offset = product.offset;
      std::copy(own.begin(), own.end(), second_taps.begin() + place->second.second);
      single.erase(place);
    }
  }
  return routine;
}

}  // namespace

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
  std::vector<ProductsByTaps> by_width(cells.passes());
  table->slot_of_phase.resize(phases.size());
  int64_t slot = 0;
  for (const Ints& chain : chain_phases(phases, most_slots)) {
    for (const auto& entry : phases[chain.front()]) {
      Ints shared;
      for (const int64_t phase : chain) {
        if (phases[phase].contains(entry.first)) shared.push_back(phases[phase].at(entry.first));
      }
      const auto& [pass, offset] = entry.first;
      by_width[pass].insert({{shared.size(), shared}, {offset, slot, std::ssize(shared)}});
    }
    for (const int64_t phase : chain) table->slot_of_phase[phase] = slot++;
  }

  const bool fills_half = problem.group_inputs * size_of(problem.dtype) <= 16;
  int64_t written = 0;
  for (const auto& products : by_width) {
    const std::vector<Product> routine =
        fills_half ? pair_up(products, table->taps.emplace_back(), table->second_taps.emplace_back())
                   : share_weights(products, table->taps.emplace_back());
    for (const Product& product : routine) table->total_slots += product.slots;
    table->total_products += std::ssize(routine);
    table->weight_slots += std::ssize(table->taps.back());
    const auto known = std::find(table->routines.begin(), table->routines.end(), routine);
    table->routine_of_pass.push_back(static_cast<int>(known - table->routines.begin()));
    if (known != table->routines.end()) continue;
    written += std::ssize(routine);
    if (written > kMaxProducts) return nullptr;
    table->routines.push_back(routine);
  }
  return table;
}

}  // namespace upfuse::compiler
