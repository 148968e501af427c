#include "runtime/files/write_file.h"

#include <fcntl.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/FileSystem.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <optional>

#include "ir/text.h"
#include "upfuse/files.h"

namespace upfuse {
namespace {

namespace fs = std::filesystem;

int checked(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
  return result;
}

std::optional<int> descriptor_named_by(const fs::path& path) {
  if (path == "/dev/stdout") return STDOUT_FILENO;  // even where /proc is not mounted
  int number = 0;
  if (llvm::StringRef(path.filename().native()).getAsInteger(10, number)) return {};
  return llvm::sys::fs::equivalent(path.parent_path().native(), "/proc/self/fd") ? std::optional(number) : std::nullopt;
}

/// Unlike realpath, it reaches a target that does not exist yet, and stops at a descriptor.
fs::path follow_links(fs::path path) {
  while (!descriptor_named_by(path) && fs::is_symlink(path)) path = path.parent_path() / fs::read_symlink(path);
  return path;
}

void write_and_close(int file, const WriteContents& write) {
  llvm::raw_fd_ostream out(file, /*shouldClose=*/false);
  auto abandon = llvm::make_scope_exit([&] {
    out.flush();
    out.clear_error();  // or its destructor would abort the process
    close(file);
  });
  write(out);
  out.flush();
  if (out.has_error()) throw std::system_error(out.error());
  abandon.release();
  checked(close(file));
}

/// Only root can keep another's ownership. What the old group could do is not granted to a new one.
void inherit_access(int file, const struct stat& old) {
  const bool keeps_group = fchown(file, old.st_uid, old.st_gid) == 0 || fchown(file, -1, old.st_gid) == 0;
  // A file system without permissions refuses this.
  fchmod(file, old.st_mode & (S_IRWXU | S_IRWXO | (keeps_group ? S_IRWXG : 0)));
}

// Not llvm::writeToOutput, which installs signal handlers in the host process.
void replace(const fs::path& target, const WriteContents& write) {
  llvm::SmallString<32> name;
  llvm::sys::fs::createUniquePath("upfuse-%%%%%%%%%%%%.tmp", name, false);
  const fs::path temporary = target.parent_path() / name.c_str();
  if (on_temporary_file != nullptr) on_temporary_file(temporary);
  struct stat old {};
  const bool exists = stat(target.c_str(), &old) == 0;
  const int file = checked(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? 0600 : 0666));
  const auto tidy = llvm::make_scope_exit([&] { unlink(temporary.c_str()); });
  if (exists) inherit_access(file, old);
  write_and_close(file, write);
  fs::rename(temporary, target);
}

}  // namespace

void (*on_temporary_file)(const std::string& path) = nullptr;

void write_file(const std::string& path, const WriteContents& write) try {
  // First, since it throws on a cycle of links.
  const bool is_replaceable = !fs::exists(path) || fs::is_regular_file(path);
  const fs::path target = follow_links(path);
  // Opening it anew would lose the descriptor's position, and empty a file that the shell appends to.
  if (const auto descriptor = descriptor_named_by(target))
    return write_and_close(checked(fcntl(*descriptor, F_DUPFD_CLOEXEC, 0)), write);
  if (is_replaceable) return replace(target, write);
  write_and_close(checked(open(path.c_str(), O_WRONLY | O_CLOEXEC)), write);
} catch (const std::system_error& error) {
  fail("cannot write ", quote(path), ": ", error.code().message());
}

void save_file(const std::string& path, std::string_view contents) {
  write_file(path, [&](llvm::raw_ostream& out) { out << contents; });
}

}  // namespace upfuse
