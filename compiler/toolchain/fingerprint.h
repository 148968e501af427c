#pragma once

namespace upfuse::compiler {

/// A hash of the compiler's own sources.
const char* fingerprint();

}  // namespace upfuse::compiler
