#include "ir/parallel.h"

#include <llvm/Support/Threading.h>

#include <atomic>
#include <future>
#include <vector>

#include "ir/size.h"

namespace upfuse {

// Threads live for one call: a library with a standing pool would break hosts that fork.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work) {
  const int64_t cores = llvm::hardware_concurrency().compute_thread_count();
  const int64_t piece = std::max({int64_t{1}, grain, count / (cores * 16)});
  std::atomic<int64_t> next = 0;
  const auto drain = [&] {
    for (int64_t begin = next.fetch_add(piece); begin < count; begin = next.fetch_add(piece)) {
      work(begin, std::min(count, begin + piece));
    }
  };
  std::vector<std::future<void>> helpers;
  for (int64_t i = 1; i < std::min(cores, ceil_div(count, piece)); ++i) {
    helpers.push_back(std::async(std::launch::async, drain));
  }
  drain();
  for (auto& helper : helpers) helper.get();
}

}  // namespace upfuse
