#pragma once

#include <string>
#include <vector>

#include "compiler/target.h"

namespace upfuse::compiler {

struct CompiledKernel {
  std::string cubin, ptx;
  /// Holds ptxas's report of registers and spills.
  std::string log;
};

/// Needs no GPU. Safe to call from several threads.
CompiledKernel compile_kernel(const std::string& source, const Target& target);

/// A hash of all that decides the cubin: source, device headers, options, architecture and NVRTC's version.
std::string compilation_key(const std::string& source, const Target& target);

std::string hash_text(std::string_view text);

struct Header {
  std::string name, text;
};

/// The headers that generated sources include.
const std::vector<Header>& device_headers();

}  // namespace upfuse::compiler
