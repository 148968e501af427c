#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <string_view>

#include "tests/support/files.h"
#include "upfuse/device.h"

namespace {

/// tests/CMakeLists.txt tells ctest that this means "skipped".
constexpr int kSkipped = 77;

}  // namespace

/// The suites whose names start with "gpu" run only when --test-suite names one.
int main(int argc, char** argv) {
  const upfuse::test::ScratchFolder cache;
  setenv("UPFUSE_CACHE_DIR", cache.path().c_str(), 0);
  doctest::Context context(argc, argv);
  if (std::none_of(argv, argv + argc, [](std::string_view word) { return word.starts_with("--test-suite=gpu"); })) {
    context.addFilter("test-suite-exclude", "gpu*");
  } else if (const auto reason = upfuse::why_no_gpu()) {
    std::cout << "skipped: " << *reason << "\n";
    return kSkipped;
  }
  return context.run();
}
