#pragma once

#include <chrono>
#include <optional>

#include "upfuse/options.h"

namespace upfuse::runtime {

/// Runs slow work, and tells the callbacks of the options how far it is. It serves one thread.
class Reporter {
 public:
  explicit Reporter(const Options& options = {}) : say_(options.progress), watch_(options.watch) {}

  void say(const std::string& line) const;
  void report(const char* stage, size_t done, size_t total);
  /// Calls `work` with each index below `count`, on all cores. After an exception no further call starts.
  void for_each(const char* stage, size_t count, const std::function<void(size_t)>& work);
  /// Until it is called without one, this is reported in place of the stages that it is made of.
  void hold(std::optional<Progress> progress) { held_ = std::move(progress); }

 private:
  std::function<void(const std::string&)> say_;
  std::function<void(const Progress&)> watch_;
  std::optional<Progress> held_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double next_line_at_ = 1;
};

}  // namespace upfuse::runtime
