#include "runtime/cache/disk_cache.h"

#include <fcntl.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/CachePruning.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>

#include "compiler/toolchain/nvrtc.h"
#include "ir/text.h"
#include "runtime/files/write_file.h"
#include "upfuse/environment.h"

namespace upfuse {
namespace {

namespace fs = llvm::sys::fs;

/// llvm::pruneCache touches only files that start so.
constexpr std::string_view kPrefix = "llvmcache-";

std::string cache_directory() {
  const char* chosen = std::getenv("UPFUSE_CACHE_DIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  llvm::SmallString<128> path;
  if (!llvm::sys::path::cache_directory(path)) fail("there is no home directory; set UPFUSE_CACHE_DIR");
  return str(path, "/upfuse");
}

uint64_t max_cache_bytes() {
  const llvm::StringRef chosen = std::getenv("UPFUSE_CACHE_MIB") != nullptr ? std::getenv("UPFUSE_CACHE_MIB") : "";
  uint32_t mebibytes = 1024;
  if (!chosen.empty() && (chosen.getAsInteger(10, mebibytes) || mebibytes == 0))
    fail("UPFUSE_CACHE_MIB must be a whole number above 0, not ", quote(chosen));
  return uint64_t{mebibytes} << 20;
}

std::string entry_path(const std::string& key) { return str(cache_directory(), "/", kPrefix, key); }

/// An entry starts with this, so that damage shows, and so does an entry under the wrong name.
std::string checksum(const std::string& key, std::string_view contents) {
  return compiler::hash_text(str(key, contents));
}

/// Empty unless the file is this user's alone: an entry is machine code, and the directory may be shared.
std::string read_own_file(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return "";
  const auto closing = llvm::make_scope_exit([&] { close(file); });
  fs::file_status status;
  if (fs::status(file, status) || !fs::is_regular_file(status) || status.getUser() != geteuid() ||
      (status.permissions() & (fs::group_write | fs::others_write)) != 0) {
    return "";
  }
  // Not mapped, since that would turn a cut by another process into a signal.
  const auto buffer = llvm::MemoryBuffer::getOpenFile(file, path, status.getSize(), true, /*IsVolatile=*/true);
  return buffer ? (*buffer)->getBuffer().str() : "";
}

/// Published by a rename. What a killed process leaves is never read, and is pruned like an entry.
void write_entry(const std::string& key, const std::string& contents) {
  const std::string directory = cache_directory();
  const auto check = [&](std::error_code error) {
    if (error) fail("cannot write to ", quote(directory), ": ", error.message(), "; UPFUSE_CACHE_DIR moves it");
  };
  llvm::CachePruningPolicy policy;
  policy.Interval = policy.Expiration = std::chrono::seconds(0);
  policy.MaxSizePercentageOfAvailableSpace = 0;
  policy.MaxSizeBytes = max_cache_bytes();

  check(fs::create_directories(directory, true, fs::owner_all));
  llvm::SmallString<32> suffix;
  fs::createUniquePath(".%%%%%%%%%%%%.tmp", suffix, false);
  const std::string temporary = str(entry_path(key), suffix);
  if (on_temporary_file != nullptr) on_temporary_file(temporary);
  int file = -1;
  check(fs::openFileForWrite(temporary, file, fs::CD_CreateNew, fs::OF_None, fs::owner_read | fs::owner_write));
  const auto tidy = llvm::make_scope_exit([&] { static_cast<void>(fs::remove(temporary)); });
  llvm::raw_fd_ostream out(file, true);
  out << checksum(key, contents) << "\n" << contents;
  out.close();
  const std::error_code error = out.error();
  out.clear_error();
  check(error);
  check(fs::rename(temporary, entry_path(key)));
  // Pruning looks at every entry, so it waits until this process has written a good share of the limit.
  static std::atomic<uint64_t> written = 0;
  const uint64_t share = policy.MaxSizeBytes / 64;
  const uint64_t before = written.fetch_add(contents.size() + 1);
  if (before == 0 || before / share != (before + contents.size() + 1) / share) llvm::pruneCache(directory, policy);
}

std::vector<std::string> entry_paths() {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(cache_directory(), error), end; !error && entry != end; entry.increment(error)) {
    if (std::string_view(llvm::sys::path::filename(entry->path())).starts_with(kPrefix)) paths.push_back(entry->path());
  }
  if (error && error != std::errc::no_such_file_or_directory)
    fail("cannot read ", quote(cache_directory()), ": ", error.message());
  return paths;
}

}  // namespace

CacheStatus cache_status() {
  CacheStatus status{cache_directory(), 0, 0, max_cache_bytes()};
  for (const std::string& path : entry_paths()) {
    uint64_t bytes = 0;
    status.entries += fs::file_size(path, bytes) ? 0 : 1;
    status.bytes += bytes;
  }
  return status;
}

void clear_cache() {
  for (const std::string& path : entry_paths()) {
    if (const std::error_code error = fs::remove(path)) fail("cannot remove ", quote(path), ": ", error.message());
  }
}

namespace runtime {

std::optional<std::string> read_cache(const std::string& key) try {
  const std::string entry = read_own_file(entry_path(key));
  const auto [sum, contents] = llvm::StringRef(entry).split('\n');
  return sum == checksum(key, contents) ? std::optional(contents.str()) : std::nullopt;
} catch (const Error&) {
  return {};
}

void write_cache(const std::string& key, const std::string& contents) try {
  write_entry(key, contents);
} catch (const Error& error) {
  static std::once_flag warned;
  std::call_once(
      warned, [&] { llvm::errs() << str("upfuse: warning: going on without a cache on disk: ", error.what(), "\n"); });
}

void try_cache() {
  write_entry("trial", "");
  static_cast<void>(fs::remove(entry_path("trial")));
}

}  // namespace runtime
}  // namespace upfuse
