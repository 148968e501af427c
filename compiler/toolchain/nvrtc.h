#pragma once

#include <string>
#include <vector>

#include "compiler/toolchain/target.h"

namespace upfuse::compiler {

/// For each thread.
struct Registers {
  int64_t used = 0, spilled_bytes = 0;
};

struct CompiledKernel {
  std::string cubin, ptx;
  Registers registers;
};

/// Needs no GPU. Safe to call from several threads.
CompiledKernel compile_kernel(const std::string& source, const Target& target);

/// Its version and its file. Throws an Error if it is missing or too old.
std::string describe_nvrtc();

std::string hash_text(std::string_view text);

struct Header {
  std::string name, text;
};

/// The headers that generated sources include.
const std::vector<Header>& device_headers();

/// All that decides a cubin besides its source and its architecture.
struct Toolchain {
  std::string version;
  std::vector<std::string> options;
  std::vector<Header> headers;

  static Toolchain current();
  [[nodiscard]] std::string hash() const;
};

/// A hash of the source, the architecture and the current toolchain.
std::string compilation_key(const std::string& source, const Target& target);

}  // namespace upfuse::compiler
