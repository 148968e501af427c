#pragma once

#include <cstdint>
#include <string>

namespace upfuse::compiler {

/// The card that code is made for.
struct Target {
  /// The compute capability: 90 for sm_90.
  int architecture = 90;
  int multiprocessors = 132;
  /// The most that one block may use.
  int64_t shared_bytes = 232448;

  // For the cost model.
  double cycles_per_second = 1.7e9;
  double memory_bytes_per_second = 3.0e12;
  /// TF32 multiply-adds per cycle and multiprocessor.
  double tensor_rate = 1024;

  /// A typical card of an architecture such as "sm_80".
  static Target named(const std::string& name);
  static Target typical(int architecture);

  [[nodiscard]] bool has_wgmma() const { return architecture == 90; }
  [[nodiscard]] bool starts_kernels_early() const { return architecture >= 90; }
  [[nodiscard]] bool has_bulk_copy() const { return architecture >= 90; }
  /// A cubin also runs on later minor versions, unless it uses what only its own has.
  [[nodiscard]] bool has_code_for(const Target& card) const {
    return has_wgmma() ? card.has_wgmma()
                       : card.architecture / 10 == architecture / 10 && card.architecture >= architecture;
  }
  /// As NVRTC spells it.
  [[nodiscard]] std::string name() const;
};

}  // namespace upfuse::compiler
