#include "upfuse/environment.h"

#include <llvm/Support/Format.h>

#include "tools/cli/commands.h"

namespace upfuse::cli {

void doctor_command() {
  llvm::outs() << "upfuse  " UPFUSE_VERSION "\n";
  for (const Finding& finding : diagnose())
    llvm::outs() << llvm::left_justify(finding.subject, 8) << (finding.usable ? "" : "not usable: ")
                 << printable(finding.text) << "\n";
}

void cache_command(const std::string& action) {
  if (action != "show" && action != "clear") throw UsageError("cache takes show or clear, not '" + action + "'");
  if (action == "clear") clear_cache();
  const CacheStatus status = cache_status();
  llvm::outs() << printable(status.directory) << ": " << status.entries << (status.entries == 1 ? " entry" : " entries")
               << llvm::format(", %.1f of ", static_cast<double>(status.bytes) / (1 << 20)) << (status.max_bytes >> 20)
               << " MiB\n";
}

}  // namespace upfuse::cli
