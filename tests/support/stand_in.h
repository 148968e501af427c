#pragma once

#include <array>

#include "runtime/gpu/cudnn_api.h"
#include "runtime/gpu/driver.h"
#include "tests/programs/fake_gpu.h"
#include "tests/support/checks.h"

namespace upfuse::test {

inline std::string stand_in_path() { return program_path("../lib/libupfuse_fake_gpu.so"); }

/// While it lives, programs that this one starts use the stand-in for the driver and cuDNN. This one goes on using it.
class StandIn {
 public:
  StandIn() {
    for (const char* variable : kVariables) setenv(variable, stand_in_path().c_str(), 1);
    gpu = runtime::driver().library.find<decltype(&fake_gpu)>("fake_gpu")();
    REQUIRE(runtime::cudnn().library.path() == stand_in_path());
  }
  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;
  ~StandIn() {
    for (const char* variable : kVariables) unsetenv(variable);
  }

  /// The calls that `work` makes, as in FakeGpu.
  std::string trace(const std::function<void()>& work) const {  // NOLINT(modernize-use-nodiscard)
    std::string calls;
    gpu->trace = &calls;
    const std::string error = error_of(work);
    gpu->trace = nullptr;
    return calls + error;
  }

  FakeGpu* gpu;

 private:
  static constexpr std::array kVariables{"UPFUSE_DRIVER_LIBRARY", "UPFUSE_CUDNN_LIBRARY"};
};

}  // namespace upfuse::test
