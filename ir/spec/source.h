#pragma once

#include <string>

namespace upfuse::ir {

/// Both count from 0.
struct Place {
  int line = 0, column = 0;
};

/// The text of a spec.
struct Source {
  std::string text;
  /// The file name that errors show.
  std::string origin;

  /// Throws an Error that shows the line, with advice if it holds a slip that people often make.
  [[noreturn]] void fail_at(Place place, const std::string& message) const;
};

}  // namespace upfuse::ir
