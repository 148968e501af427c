#include "runtime/bundle/bundle_file.h"

#include "compiler/toolchain/nvrtc.h"
#include "ir/text.h"

namespace upfuse::runtime {

std::string seal(std::string_view archive, int format) {
  const std::string heading = str(kBundleMark, format, "\n");
  return str(heading, compiler::hash_text(str(heading, archive)), "\n", archive);
}

Unsealed unseal(std::string_view bytes) {
  auto [heading, rest] = llvm::StringRef(bytes).split('\n');
  int format = 0;
  if (!heading.consume_front(kBundleMark) || heading.getAsInteger(10, format) || format < 1)
    fail("it does not start as a bundle does");
  if (format > kBundleFormat)
    fail("it has format ", format, ", and this upfuse reads up to ", kBundleFormat,
         "; update upfuse, or build it again");
  const std::string_view archive = rest.split('\n').second;
  if (seal(archive, format) != bytes) fail("it is cut short or damaged: its checksum is wrong");
  return {format, archive};
}

}  // namespace upfuse::runtime
