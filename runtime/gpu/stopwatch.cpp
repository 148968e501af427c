#include "runtime/gpu/stopwatch.h"

#include <algorithm>
#include <vector>

#include "runtime/gpu/graphs.h"

namespace upfuse::runtime {
namespace {

constexpr size_t kFlushBytes = size_t{256} << 20;
constexpr const char* kTiming = "timing";

}  // namespace

Stopwatch::Stopwatch(const Context& context) : context_(context), flush_(context, kFlushBytes) {}

double Stopwatch::median_ms(const std::function<void(CUstream)>& work, int repeats, bool as_graph) const {
  const Driver& api = driver();
  const Context::Scope scope(context_);
  const Owned<CUstream> owner = new_stream(CU_STREAM_DEFAULT);
  CUstream stream = owner.get();
  work(stream);
  const Owned<CUgraphExec> graph = as_graph ? instantiate(capture(work).get()) : Owned<CUgraphExec>(nullptr, nullptr);

  std::vector<Owned<CUevent>> events;
  for (int i = 0; i < 2 * repeats; ++i) {
    CUevent event = nullptr;
    check(api.cuEventCreate(&event, CU_EVENT_DEFAULT), kTiming);
    events.emplace_back(event, api.cuEventDestroy);
  }
  for (size_t i = 0; i < events.size(); i += 2) {
    flush_.fill(0, stream);
    check(api.cuEventRecord(events[i].get(), stream), kTiming);
    as_graph ? check(api.cuGraphLaunch(graph.get(), stream), kTiming) : work(stream);
    check(api.cuEventRecord(events[i + 1].get(), stream), kTiming);
  }
  check(api.cuStreamSynchronize(stream), "running");
  std::vector<float> times(repeats);
  for (size_t i = 0; i < times.size(); ++i) {
    check(api.cuEventElapsedTime(&times[i], events[2 * i].get(), events[2 * i + 1].get()), kTiming);
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

}  // namespace upfuse::runtime
