#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "ir/text.h"
#include "runtime/files/write_file.h"
#include "tests/support/checks.h"
#include "tests/support/npy.h"
#include "upfuse/files.h"

namespace upfuse::test {

namespace fs = std::filesystem;

TEST_SUITE("saving") {
  TEST_CASE_FIXTURE(ScratchFolder, "a replaced file keeps its permissions and owner, and a new one obeys the umask") {
    const mode_t previous = umask(027);
    const std::string file = write("file", "");
    CHECK(fs::status(file).permissions() == fs::perms{0640});
    // Only root can give a file away.
    const uid_t owner = chown(file.c_str(), geteuid() + 1, -1) == 0 ? geteuid() + 1 : geteuid();
    for (const int mode : {0600, 0664, 0755, 0444}) {
      fs::permissions(file, static_cast<fs::perms>(mode));
      save_file(file, str(mode));
      struct stat status {};
      REQUIRE(stat(file.c_str(), &status) == 0);
      CHECK((status.st_mode & 0777) == mode);
      CHECK(status.st_uid == owner);
      CHECK(read_text(file) == str(mode));
    }
    umask(previous);
  }

  TEST_CASE_FIXTURE(ScratchFolder, "a private file's new contents are private while they are written") {
    fs::permissions(write("file", ""), fs::perms{0600});
    write_file(path("file"), [&](llvm::raw_ostream&) {
      CHECK(std::distance(fs::directory_iterator(path()), {}) == 2);
      for (const auto& entry : fs::directory_iterator(path())) CHECK(entry.status().permissions() == fs::perms{0600});
    });
  }

  TEST_CASE_FIXTURE(ScratchFolder, "a write that fails leaves the old file and nothing else") {
    write("file", "earlier");
    CHECK(error_of([&] { write_file(path("file"), [](llvm::raw_ostream&) { fail("stopped"); }); }) == "stopped");
    CHECK(read_text(path("file")) == "earlier");
    CHECK(std::distance(fs::directory_iterator(path()), {}) == 1);
    check_contains(error_of([&] { save_file("/dev/full", "text"); }), "No space left");
    check_contains(error_of([&] { save_file(path(), "text"); }), "Is a directory");
  }

  TEST_CASE_FIXTURE(ScratchFolder, "a link stays a link, whether or not its target exists") {
    fs::create_symlink("target", path("link"));
    for (const char* contents : {"made", "replaced"}) {
      write("link", contents);
      CHECK(fs::is_symlink(path("link")));
      CHECK(read_text(path("target")) == contents);
    }
    fs::create_symlink("cycle", path("cycle"));
    check_contains(error_of([&] { write("cycle", ""); }), "symbolic links");
  }

  TEST_CASE_FIXTURE(ScratchFolder, "a descriptor is written where it stands, and stays open") {
    const int log = open(write("log", "0").c_str(), O_WRONLY | O_APPEND);
    fs::create_symlink(str("/dev/fd/", log), path("link"));
    save_file(str("/dev/fd/", log), "1");
    save_file(str("/proc/self/fd/", log), "2");
    save_file(path("link"), "3");
    CHECK(close(log) == 0);
    CHECK(read_text(path("log")) == "0123");
  }

  TEST_CASE_FIXTURE(ScratchFolder, "a file may have the longest name") {
    CHECK(read_text(write(std::string(255, 'n'), "text")) == "text");
  }

  TEST_CASE_FIXTURE(ScratchFolder, ".npy files are written as NumPy writes them") {
    const std::vector<std::pair<Tensor, std::string>> files{
        {{{2, 1}, {1, -2}}, npy_bytes<float>("<f4", "(2, 1)", {1, -2})},
        {{{2}, {1, 2}, DType::Float16}, npy_bytes<uint16_t>("<f2", "(2,)", {0x3c00, 0x4000})},
        {{{}, {0x1p100F}, DType::BFloat16}, npy_bytes<float>("<f4", "()", {0x1p100F})},
        {{{0, 3}, {}}, npy_bytes<float>("<f4", "(0, 3)", {})}};
    for (const auto& file : files) {
      save_npy(path("t.npy"), file.first);
      CHECK(read_text(path("t.npy")) == file.second);
    }
    check_contains(error_of([&] { save_npy(path("t.npy"), {{3}, {1}}); }), "its shape needs 3");
  }
}

}  // namespace upfuse::test
