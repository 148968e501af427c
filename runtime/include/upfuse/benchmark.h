#pragma once

#include "upfuse/options.h"
#include "upfuse/spec.h"

namespace upfuse {

struct Timing {
  std::string name;
  /// The median of CUDA graph replays, each after a flush of the L2 cache.
  double ms = 0;
  double bytes = 0, flops = 0;
  /// The larger of the bytes at the card's measured copy rate, and the flops at its tensor cores' rate.
  double floor_ms = 0;
  /// For a step, the spec's names of the ops that it runs.
  std::string layers = {};
};

struct BenchmarkResult {
  std::string card;
  /// Every dim of the spec, as it was timed.
  Dims dims;
  /// Its bytes are the inputs, weights and outputs moved once, and its flops those of the convolutions as written.
  Timing pipeline;
  std::vector<Timing> steps;
  /// That of `pipeline`.
  double floor_ms = 0;
  /// Against the CPU reference: on the first and the last sample where samples are independent, else on all.
  Verification verification;
  std::vector<std::string> schedules;
  std::size_t workspace_bytes = 0;
  double compile_seconds = 0;
  /// Medians for a warm Pipeline::run: the host's time in the launches of the driver and of cuDNN, and all the rest.
  double launch_us = 0, host_us = 0;
};

/// Compiles the spec and times it on seeded random data.
UPFUSE_API BenchmarkResult benchmark(const Spec& spec, const Options& options = {});
/// Compiles the spec once, and times it at each of `sizes`. `report` gets each result as soon as it is known.
UPFUSE_API void benchmark(const Spec& spec, const Options& options, const std::vector<Dims>& sizes,
                          const std::function<void(const BenchmarkResult&)>& report);

}  // namespace upfuse
