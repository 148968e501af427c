#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace upfuse::test {

/// Random choices that are the same for a seed everywhere, which those of the standard distributions are not.
class Draws {
 public:
  explicit Draws(uint64_t seed) : random_(seed) {}

  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(random_() % (high - low + 1)); }
  bool chance(int percent) { return between(1, 100) <= percent; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937_64 random_;
};

}  // namespace upfuse::test
