#include "compiler/kernels/cost.h"

#include <algorithm>
#include <cmath>

#include "ir/text.h"

namespace upfuse::compiler {
namespace {

using enum Resource;

constexpr std::array<TermInfo, kTerms> kInfos{{
    {"multiplies", Tensor},
    {"instructions", Issue},
    {"operand_reads", Shared},
    {"shared_accesses", Shared},
    {"cache_lines", Shared},
    {"level2_bytes", Level2},
    {"part_sectors", Level2},
    {"bytes", Memory, true},
    {"runs", Memory, true},
    {"split_sectors", Memory, true},
    {"shared_sectors", Memory, true},
    {"small_l1_bytes", Memory, true},
    {"consumer_multiplies", Consumer},
    {"consumer_instructions", Consumer},
    {"stages", Consumer},
    {"barriers", Consumer},
    {"consumer_loads", Consumer},
    {"consumer_stores", Consumer},
    {"patch_waits", Consumer},
    {"weight_waits", Consumer},
    {"spills", Consumer},
    {"loader_instructions", Producer},
    {"patch_refills", Producer},
    {"weight_refills", Weights},
    {"store_instructions", Stores},
    {"library_multiplies", Library},
    {"library_transposed", Library},
    {"library_general", Library},
    {"library_arithmetic", Library},
    {"launches", Serial},
    {"pass_bytes", Serial, true},
}};

struct Rates {
  /// Of the plans, and of the card that they were timed on.
  int architecture, timed_on;
  double memory_bytes_per_second;
  std::array<double, kTerms> of_terms;
};

/// By preference those of the same architecture, with the same engines, timed on such a card, and most alike in memory.
const Rates& rates_for(const Target& target) {
  static const std::vector<Rates> all{
#include "compiler/kernels/rates.inc"
  };
  return *std::ranges::min_element(all, {}, [&](const Rates& rates) {
    return std::tuple(rates.architecture != target.architecture, (rates.architecture == 90) != target.has_wgmma(),
                      rates.timed_on != target.machine(),
                      std::abs(rates.memory_bytes_per_second - target.memory_bytes_per_second));
  });
}

using Times = std::array<double, static_cast<size_t>(Serial) + 1>;

Times times_of(const Work& work, const Target& target) {
  const Rates& rates = rates_for(target);
  const std::array units{1 / target.cycles_per_second, 1 / target.memory_bytes_per_second};
  Times times{};
  for (size_t i = 0; i < kTerms; ++i)
    times[static_cast<size_t>(kInfos[i].resource)] +=
        work.counts[i] * rates.of_terms[i] * units[kInfos[i].is_in_bytes ? 1 : 0];
  return times;
}

}  // namespace

const TermInfo& info_of(Term term) { return kInfos.at(static_cast<size_t>(term)); }

// The slowest resource counts most, but the others get in its way.
double Work::seconds(const Target& target) const {
  const Times times = times_of(*this, target);
  double sum = 0;
  for (size_t i = 0; i + 1 < times.size(); ++i) sum += times[i] * times[i] * times[i];
  return std::cbrt(sum) + times.back();
}

std::string Work::text(const Target& target) const {
  constexpr std::array kNames{"tensor cores", "instructions", "shared memory", "L2",          "DRAM",
                              "a consumer",   "patches",      "weights",       "store warps", "cuDNN"};
  const Times times = times_of(*this, target);
  std::vector<std::string> parts;
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (times[i] > seconds(target) / 10) parts.push_back(str(kNames[i], " ", fixed_text(times[i] * 1e3, 3)));
  }
  return str(fixed_text(seconds(target) * 1e3, 3), " ms", parts.empty() ? "" : str(" (", join(parts), ")"));
}

bool has_fitted_rates(const Target& target) {
  const Rates& rates = rates_for(target);
  return target.stand_in == 0 && rates.architecture == target.architecture && rates.timed_on == target.architecture;
}

double seconds_to_move(double bytes, const Target& target) {
  Work work;
  work[Term::Bytes] = bytes;
  work[Term::Launches] = 1;
  return work.seconds(target);
}

double hidden_seconds(const Target& target) {
  return target.starts_kernels_early() ? seconds_to_move(0, target) * 2 / 3 : 0;
}

}  // namespace upfuse::compiler
