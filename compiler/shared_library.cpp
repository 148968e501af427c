#include "compiler/shared_library.h"

#include <dlfcn.h>

#include "ir/text.h"

namespace upfuse {

// Not llvm::sys::DynamicLibrary, which would show the library's symbols to the whole process.
SharedLibrary::SharedLibrary(std::string title, const std::string& file, const std::string& directory,
                             std::string remedy)
    : title_(std::move(title)), remedy_(std::move(remedy)), handle_(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr && !directory.empty())
    handle_ = dlopen(str(directory, "/", file).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr) fail(title_, " cannot be loaded (", dlerror(), "); ", remedy_);
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail(title_, " is too old: it lacks ", name, "; ", remedy_);
  return address;
}

}  // namespace upfuse
