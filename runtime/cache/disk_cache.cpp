#include "runtime/cache/disk_cache.h"

#include <llvm/Support/CachePruning.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

#include <cstdlib>
#include <mutex>

#include "compiler/nvrtc.h"
#include "ir/text.h"
#include "runtime/files/file_io.h"

namespace upfuse::runtime {
namespace {

constexpr uint64_t kMaxCacheBytes = uint64_t{1} << 30;

std::string cache_directory() {
  const char* chosen = std::getenv("UPFUSE_CACHE_DIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  llvm::SmallString<128> path;
  if (!llvm::sys::path::cache_directory(path)) fail("there is no home directory");
  return str(path, "/upfuse");
}

// llvm::pruneCache touches only files with this prefix.
std::string entry_path(const std::string& key) { return str(cache_directory(), "/llvmcache-", key); }

/// An entry starts with this, so that damage shows, and so does an entry under the wrong name.
std::string checksum(const std::string& key, std::string_view contents) {
  return compiler::hash_text(str(key, contents));
}

}  // namespace

std::optional<std::string> read_cache(const std::string& key) {
  try {
    const std::unique_ptr<llvm::MemoryBuffer> file = read_file(entry_path(key));
    const auto [sum, contents] = file->getBuffer().split('\n');
    if (sum == checksum(key, contents)) return contents.str();
  } catch (const Error&) {
    return {};
  }
  return {};
}

void write_cache(const std::string& key, const std::string& contents) {
  try {
    const std::string directory = cache_directory();
    if (const std::error_code error = llvm::sys::fs::create_directories(directory, true, llvm::sys::fs::owner_all)) {
      fail("cannot create ", quote(directory), ": ", error.message());
    }
    write_file(entry_path(key), [&](llvm::raw_ostream& out) { out << checksum(key, contents) << "\n" << contents; });
    llvm::CachePruningPolicy policy;
    policy.Expiration = std::chrono::seconds(0);
    policy.MaxSizePercentageOfAvailableSpace = 0;
    policy.MaxSizeBytes = kMaxCacheBytes;
    llvm::pruneCache(directory, policy);
  } catch (const Error& error) {
    static std::once_flag warned;
    std::call_once(warned, [&] {
      llvm::errs() << "upfuse: warning: going on without a cache on disk: " << error.what()
                   << "; UPFUSE_CACHE_DIR moves it\n";
    });
  }
}

}  // namespace upfuse::runtime
