#include "compiler/toolchain/target.h"

#include <llvm/ADT/StringRef.h>

#include "ir/text.h"

namespace upfuse::compiler {

Target Target::typical(int architecture) {
  if (architecture < 80) fail("upfuse needs compute capability 8.0 or later, not sm_", architecture);
  if (architecture == 80) return {architecture, 108, 166912, 1.4e9, 1.7e12, 512};
  if (architecture == 87) return {architecture, 16, 166912, 1.3e9, 0.18e12, 256};
  if (architecture == 90) return {};
  if (architecture == 110) return {architecture, 20, 232448, 1.5e9, 0.25e12, 512};
  if (architecture / 10 == 10) return {architecture, 148, 232448, 1.8e9, 7e12, 1024};
  return {architecture, 128, 101376, 2.2e9, 0.9e12, 128};
}

Target Target::named(const std::string& name) {
  const std::string lower = llvm::StringRef(name).lower();
  llvm::StringRef digits = lower;
  digits.consume_front("sm_");
  digits.consume_back("a");
  int architecture = 0;
  if (digits.getAsInteger(10, architecture)) fail("unknown architecture ", quote(name), "; write it like sm_90");
  return typical(architecture);
}

std::string Target::name() const { return str("sm_", architecture, has_wgmma() ? "a" : ""); }

}  // namespace upfuse::compiler
