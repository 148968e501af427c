#include "compiler/toolchain/fingerprint.h"

namespace upfuse::compiler {

const char* fingerprint() {
  return
#include "fingerprint.inc"
      ;
}

}  // namespace upfuse::compiler
