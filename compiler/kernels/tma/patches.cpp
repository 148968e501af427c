#include "compiler/kernels/tma/patches.h"

#include <llvm/ADT/STLExtras.h>

namespace upfuse::compiler {
namespace {

/// The copy engine's limits along an axis.
constexpr int64_t kLongestBox = 256, kLongestStep = 8;
/// Each phase has tensor maps of its own, and the taps are listed in constant memory.
constexpr int64_t kMostPhases = 32, kMostTaps = 2048;

/// Taps along one axis that share a patch. Each reads from `distance` steps after `offset`.
struct Cluster {
  struct Tap {
    int64_t distance, index;
  };
  int64_t offset;
  std::vector<Tap> taps = {};
};

/// A tap joins the one before it if they read the same lattice of inputs and overlap, within `longest` steps in all.
std::vector<Cluster> clusters_of(const ir::ConvAxis& axis, int64_t phase, int64_t step, int64_t tile, int64_t longest) {
  std::map<int64_t, int64_t> taps;
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    const int64_t distance = axis.down * phase + axis.shift - axis.dilation * tap;
    if (distance % axis.up == 0) taps[distance / axis.up] = tap;
  }
  std::vector<Cluster> clusters;
  for (const auto& tap : taps) {
    auto cluster = llvm::find_if(clusters, [&](const Cluster& other) {
      const int64_t distance = (tap.first - other.offset) / step;
      return (tap.first - other.offset) % step == 0 && distance < other.taps.back().distance + tile &&
             distance + tile <= longest;
    });
    if (cluster == clusters.end()) cluster = clusters.insert(cluster, {tap.first});
    cluster->taps.push_back({(tap.first - cluster->offset) / step, tap.second});
  }
  return clusters;
}

PatchTable::Patch patch_of(const TileProblem& problem, const Cluster& d, const Cluster& h, const Cluster& w,
                           int64_t pitch) {
  PatchTable::Patch patch{{d.offset, h.offset, w.offset}, {}};
  for (const Cluster::Tap& y : h.taps) {
    for (const Cluster::Tap& x : w.taps) {
      patch.taps.push_back({y.distance * pitch + x.distance,
                            (d.taps[0].index * problem.axes[1].kernel + y.index) * problem.axes[2].kernel + x.index});
    }
  }
  return patch;
}

}  // namespace

int64_t PatchTable::Phase::taps() const {
  int64_t count = 0;
  for (const Patch& patch : patches) count += std::ssize(patch.taps);
  return count;
}

int64_t PatchTable::taps() const {
  int64_t count = 0;
  for (const Phase& phase : phases) count += phase.taps();
  return count;
}

int64_t PatchTable::most_taps() const {
  int64_t most = 0;
  for (const Phase& phase : phases) most = std::max(most, phase.taps());
  return most;
}

int64_t PatchTable::patches() const {
  int64_t count = 0;
  for (const Phase& phase : phases) count += std::ssize(phase.patches);
  return count;
}

std::optional<PatchTable> make_patch_table(const TileProblem& problem, const Triple& tile) {
  PatchTable table{};
  Triple kernel{};
  for (size_t i = 0; i < 3; ++i) {
    const ir::ConvAxis& axis = problem.axes[i];
    table.cell[i] = axis.up / std::gcd(axis.up, axis.down);
    table.step[i] = table.cell[i] * axis.down / axis.up;
    kernel[i] = axis.kernel;
    if (table.cell[i] > kMostPhases || kernel[i] > kMostTaps) return {};
    if (i > 0 && (table.step[i] > kLongestStep || (tile[1] > 1 && tile[i] * table.step[i] > kLongestBox))) return {};
  }
  if (volume(table.cell) > kMostPhases || volume(kernel) > kMostTaps) return {};

  // For each axis, the clusters of each phase.
  std::array<std::vector<std::vector<Cluster>>, 3> clusters;
  Triple box = tile;
  for (size_t i = 0; i < 3; ++i) {
    const int64_t longest = tile[1] == 1 ? 2 * kLongestBox : kLongestBox / table.step[i];
    for (int64_t phase = 0; phase < table.cell[i]; ++phase) {
      for (const Cluster& cluster :
           clusters[i].emplace_back(clusters_of(problem.axes[i], phase, table.step[i], tile[i], longest)))
        box[i] = std::max(box[i], tile[i] + cluster.taps.back().distance);
    }
  }
  table.height = box[1];
  table.box_width = box[2];
  if (box[2] * table.step[2] > kLongestBox) {
    // Each box starts on a period of the swizzle.
    table.boxes = ceil_div(box[2], kLongestBox / table.step[2] / 8 * 8);
    table.box_width = round_up(ceil_div(box[2], table.boxes), 8);
  }
  for (int64_t index = 0; index < volume(table.cell); ++index) {
    const Triple at{index / (table.cell[1] * table.cell[2]), index / table.cell[2] % table.cell[1],
                    index % table.cell[2]};
    PatchTable::Phase& phase = table.phases.emplace_back(PatchTable::Phase{at, {}});
    for (const Cluster& d : clusters[0][at[0]]) {
      for (const Cluster& h : clusters[1][at[1]]) {
        for (const Cluster& w : clusters[2][at[2]]) phase.patches.push_back(patch_of(problem, d, h, w, table.pitch()));
      }
    }
  }
  return table.taps() > 0 ? std::optional(table) : std::nullopt;
}

}  // namespace upfuse::compiler
