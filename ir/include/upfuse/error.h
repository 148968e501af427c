#pragma once

#include <stdexcept>

#define UPFUSE_API __attribute__((visibility("default")))

namespace upfuse {

/// The input or the environment is at fault, and what() names the cause. Bugs in upfuse are std::logic_error.
class UPFUSE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace upfuse
