#include "compiler/nvrtc.h"

#include <cuda.h>
#include <dlfcn.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/SHA256.h>
#include <nvrtc.h>

#include "compiler/shared_library.h"
#include "ir/text.h"

namespace upfuse::compiler {
namespace {

struct Nvrtc {
  SharedLibrary library{"NVRTC", "UPFUSE_NVRTC_LIBRARY", str("libnvrtc.so.", CUDA_VERSION / 1000), UPFUSE_NVRTC_DIR,
                        str("install the CUDA ", CUDA_VERSION / 1000, " toolkit")};
  UPFUSE_IMPORT(nvrtcVersion);
  UPFUSE_IMPORT(nvrtcGetErrorString);
  UPFUSE_IMPORT(nvrtcCreateProgram);
  UPFUSE_IMPORT(nvrtcDestroyProgram);
  UPFUSE_IMPORT(nvrtcCompileProgram);
  UPFUSE_IMPORT(nvrtcGetProgramLogSize);
  UPFUSE_IMPORT(nvrtcGetProgramLog);
  UPFUSE_IMPORT(nvrtcGetCUBINSize);
  UPFUSE_IMPORT(nvrtcGetCUBIN);
  UPFUSE_IMPORT(nvrtcGetPTXSize);
  UPFUSE_IMPORT(nvrtcGetPTX);

  int major = 0, minor = 0;

  Nvrtc() {
    check(nvrtcVersion(&major, &minor));
    // NVRTC opens this by name, which outside a toolkit finds it only if it is already loaded.
    dlopen(str(UPFUSE_NVRTC_DIR, "/libnvrtc-builtins.so.", major, ".", minor).c_str(), RTLD_NOW | RTLD_LOCAL);
  }

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail("NVRTC failed: ", nvrtcGetErrorString(result));
  }
};

const Nvrtc& nvrtc() {
  static const Nvrtc instance;
  return instance;
}

// A cubin for the real architecture: an older driver would reject newer PTX.
std::vector<std::string> options_for(const Target& target) {
  return {"--gpu-architecture=" + target.name(), "--std=c++20", "--dopt=on", "-Xptxas=-O3", "-Xptxas=-v", "--minimal",
          "--device-as-default-execution-space"};
}

template <class SizeOf, class Get>
std::string fetch(nvrtcProgram program, SizeOf size_of, Get get) {
  size_t size = 0;
  nvrtc().check(size_of(program, &size));
  std::string data(size, '\0');
  nvrtc().check(get(program, data.data()));
  return data;
}

std::string without_terminator(std::string text) {
  if (!text.empty()) text.pop_back();
  return text;
}

}  // namespace

CompiledKernel compile_kernel(const std::string& source, const Target& target) {
  const Nvrtc& api = nvrtc();
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : device_headers()) {
    names.push_back(header.name.c_str());
    texts.push_back(header.text.c_str());
  }
  nvrtcProgram program = nullptr;
  api.check(api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()), texts.data(),
                                   names.data()));
  const auto destroy = llvm::make_scope_exit([&] { api.nvrtcDestroyProgram(&program); });

  const std::vector<std::string> options = options_for(target);
  std::vector<const char*> arguments;
  arguments.reserve(options.size());
  for (const std::string& option : options) arguments.push_back(option.c_str());
  const nvrtcResult result = api.nvrtcCompileProgram(program, static_cast<int>(arguments.size()), arguments.data());
  const std::string log = without_terminator(fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog));
  ensure(result != NVRTC_ERROR_COMPILATION, "a generated kernel does not compile:\n", log);
  if (result != NVRTC_SUCCESS)
    fail("NVRTC cannot compile for ", target.name(), ": ", api.nvrtcGetErrorString(result), "\n", log);
  return {fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN),
          without_terminator(fetch(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)), log};
}

std::string hash_text(std::string_view text) {
  return llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(text)), true);
}

std::string compilation_key(const std::string& source, const Target& target) {
  static const std::string environment = [] {
    std::string text = str("NVRTC ", nvrtc().major, ".", nvrtc().minor, "\n");
    for (const Header& header : device_headers()) text += str(header.name, "\n", header.text);
    return hash_text(text);
  }();
  return hash_text(str(environment, "\n", join(options_for(target), " "), "\n", source));
}

}  // namespace upfuse::compiler
