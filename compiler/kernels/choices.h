#pragma once

// What tells one schedule from another. Users read and write it as words: "wgmma cells=128 channels=64 ...".

#include <optional>

#include "ir/text.h"

namespace upfuse::compiler {

enum class Engine { Tma, Wgmma, Mma, Fma, Depthwise, Chain, Cut, Cudnn, Load, Map, Rows };

struct Choice {
  enum Effect { Other, ShapesAccumulators };

  template <class Value>
  Choice(std::string_view name, const Value& chosen, Effect its_effect = Other)
      : key(name), value(str(chosen)), effect(its_effect) {}
  bool operator==(const Choice& other) const { return key == other.key && value == other.value; }

  std::string key, value;
  Effect effect;
};

/// A schedule's, or those that the user asks for.
struct Choices {
  std::optional<Engine> engine = {};
  std::vector<Choice> list = {};

  /// Throws NoSchedule for a word that is neither an engine nor KEY=VALUE.
  static Choices parse(std::string_view words);
  [[nodiscard]] std::string text() const;

  [[nodiscard]] bool empty() const { return !engine && list.empty(); }
  [[nodiscard]] bool has(std::string_view key) const;
  /// How many of these `other` lacks, the engine among them.
  [[nodiscard]] size_t missing_in(const Choices& other) const;
  /// Whether `other` has another engine, or another value for one of the keys.
  [[nodiscard]] bool contradict(const Choices& other) const;
};

/// No schedule has the choices that were asked for.
struct NoSchedule : Error {
  using Error::Error;
};

}  // namespace upfuse::compiler
