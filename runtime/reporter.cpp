#include "runtime/reporter.h"

#include <llvm/ADT/ScopeExit.h>

#include <atomic>
#include <future>

#include "ir/parallel.h"
#include "ir/text.h"

namespace upfuse::runtime {

void Reporter::say(const std::string& line) const {
  if (say_) say_(line);
}

void Reporter::report(const char* stage, size_t done, size_t total) {
  Progress progress = held_.value_or(Progress{stage, done, total});
  progress.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  if (watch_) watch_(progress);
  if (held_ || done == total || progress.seconds < next_line_at_) return;
  next_line_at_ = progress.seconds + 1;
  say(str(stage, ": ", done, " of ", total, " kernels"));
}

void Reporter::for_each(const char* stage, size_t count, const std::function<void(size_t)>& work) {
  std::atomic<size_t> done = 0;
  std::atomic<bool> stopped = false;
  std::future<void> all = std::async(std::launch::async, [&] {
    parallel_for(static_cast<int64_t>(count), 1, [&](int64_t begin, int64_t end) {
      auto stop_on_throw = llvm::make_scope_exit([&] { stopped = true; });
      for (int64_t i = begin; i < end && !stopped; ++i, ++done) work(i);
      stop_on_throw.release();
    });
  });
  const auto stop = llvm::make_scope_exit([&] { stopped = true; });
  while (all.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) report(stage, done, count);
  all.get();
  if (count > 0) report(stage, count, count);
}

}  // namespace upfuse::runtime
