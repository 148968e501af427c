// `tools/test.sh threads` runs this suite under ThreadSanitizer.

#include <future>

#include "runtime/gpu/graphs.h"
#include "tests/support/piece_trials.h"
#include "tests/support/served.h"
#include "tests/support/stand_in.h"
#include "upfuse/stepper.h"

namespace upfuse::test {

TEST_SUITE("threads") {
  TEST_CASE_FIXTURE(StandIn, "threads run while another compiles") {
    for (const Backend backend : {Backend::Fused, Backend::Cudnn}) run_on_threads_while_compiling(served(backend));
    CHECK(gpu->calls_without_context == 0);
  }

  TEST_CASE_FIXTURE(StandIn, "a stream may be finished or reset while another thread pushes") {
    const Spec spec = Spec::from_string(kLevelSpec);
    check_a_stream_shared_by_threads({spec, nullptr});
    const Pipeline pipeline(spec);
    check_a_stream_shared_by_threads(pipeline, /*computes=*/false);
  }

  TEST_CASE_FIXTURE(StandIn, "no thread waits for the device while another captures a graph") {
    const runtime::Context::Scope scope{runtime::Context(-1)};
    Pipeline pipeline = served(Backend::Fused);
    const DeviceTensor tensor({"tensor", {1}});
    const std::array<std::function<void()>, 4> waits{[] { wait_for_device(); }, [&] { (void)tensor.download(); },
                                                     [&] { pipeline.bind(pipeline.spec().random_weights()); },
                                                     [&] { const Stepper stepper(pipeline); }};
    for (const std::function<void()>& wait : waits) {
      std::future<void> waiting;
      static_cast<void>(runtime::capture([&](CUstream) {
        waiting = std::async(std::launch::async, wait);
        CHECK(waiting.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
      }));
      waiting.get();
    }
  }

  TEST_CASE("threads share a tiler") {
    const Spec spec = Spec::from_string(kLevelSpec);
    Tiler tiler({spec, nullptr}, {.pieces = {{"t", 16}}});
    const auto run_often = [&](int64_t length) {
      const Tensors inputs = spec.random_inputs(length, {{"t", length}});
      const std::vector<float> whole = spec.run_on_cpu(inputs).at("output").values;
      int right = 0;
      for (int i = 0; i < 20; ++i) right += tiler.run(inputs).at("output").values == whole ? 1 : 0;
      return right;
    };
    std::future<int> other = std::async(std::launch::async, run_often, 100);
    CHECK(run_often(33) == 20);
    CHECK(other.get() == 20);
  }
}

}  // namespace upfuse::test
