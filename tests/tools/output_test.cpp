// Where the program's results go, and what they must not harm.

#include <doctest/doctest.h>
#include <llvm/Support/Program.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "ir/text.h"
#include "tests/support/checks.h"
#include "tests/support/npy.h"
#include "tests/support/stand_in.h"
#include "upfuse/bundle.h"
#include "upfuse/files.h"

namespace upfuse::test {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, std::string>;

/// one.yaml has one kernel and one output, and two.yaml has two of each.
struct Shell : ScratchFolder {
  EmptyCache cache;

  Shell() {
    write("one.yaml", "{inputs: {x: [2]}, ops: [neg]}");
    write("two.yaml", "{inputs: {x: [2], y: [9]}, outputs: [a, b], ops: [relu: {name: a}, neg: {name: b, input: y}]}");
    write("x.npy", npy_bytes<float>("<f4", "(2,)", {1, 2}));
    save_safetensors(path("x.safetensors"), {{"x", {{2}, {1, 2}}}});
  }

  /// Runs a line of shell in the folder with every GPU hidden, and checks its exit status.
  Outcome expect(int status, const std::string& line) const {  // NOLINT(modernize-use-nodiscard)
    Outcome outcome = execute({"sh", "-c", R"(cd "$0" && PATH="$1:$PATH" && )" + line, path(), program_path("")},
                              {"CUDA_VISIBLE_DEVICES="});
    CHECK_MESSAGE(outcome.status == status, line, "\n", outcome.errors);
    return outcome;
  }

  [[nodiscard]] Files files(const std::string& directory = "") const {
    Files found;
    for (const auto& entry : fs::recursive_directory_iterator(path(directory))) {
      if (entry.is_regular_file()) found[entry.path().lexically_relative(path(directory))] = read_text(entry.path());
    }
    return found;
  }

  [[nodiscard]] std::string name_in(const std::string& directory, const std::string& start, const char* end) const {
    for (const auto& file : files(directory)) {
      if (file.first.starts_with(start) && file.first.ends_with(end)) return file.first;
    }
    return "";
  }

  [[nodiscard]] bool has_temporary_file() const {
    return std::any_of(fs::directory_iterator(path()), {},
                       [](const fs::directory_entry& entry) { return entry.path().extension() == ".tmp"; });
  }

  /// Signals a run while it writes y, which held "earlier". Returns the status that wait gives.
  [[nodiscard]] int signal_while_writing(int signal, const std::string& disposition) const {
    const std::string program = program_path("upfuse");
    const std::string spec = write("long.yaml", "{inputs: {x: [8000000]}, ops: [neg]}");
    // On a busy machine the write may be over before this process gets its turn.
    for (int attempt = 0; attempt < 50; ++attempt) {
      const std::string output = write("y", "earlier");
      const std::array<llvm::StringRef, 8> command{"env", disposition,    program,    "run",
                                                   spec,  "--device=cpu", "--output", output};
      const pid_t child = llvm::sys::ExecuteNoWait("/usr/bin/env", command, {},
                                                   {llvm::StringRef(), llvm::StringRef(), llvm::StringRef()})
                              .Pid;
      REQUIRE(child > 0);
      int status = 0;
      bool is_running = true;
      while (is_running && !has_temporary_file()) is_running = waitpid(child, &status, WNOHANG) == 0;
      if (!is_running) continue;
      kill(child, SIGSTOP);
      waitpid(child, &status, WUNTRACED);
      if (!WIFSTOPPED(status)) continue;
      const bool is_writing = has_temporary_file();
      kill(child, signal);
      kill(child, SIGCONT);
      waitpid(child, &status, 0);
      if (is_writing) return status;
    }
    FAIL("the run was never caught writing");
    return 0;
  }
};

}  // namespace

TEST_SUITE("outputs") {
  TEST_CASE_FIXTURE(Shell, "an output that is an input is refused, under any name") {
    expect(0,
           "upfuse build one.yaml --output bundle && ln -s one.yaml one.upfuse && ln x.safetensors hard && "
           "mkdir out && cp one.yaml out/plan.txt");
    const Files before = files();
    for (const char* arguments :
         {"run one.yaml --output ./one.yaml", "run bundle --output out/../bundle",
          "run one.yaml --tensors x.safetensors --output hard", "run one.yaml --tensors x=x.npy --output x.npy",
          "run one.yaml --tensors x.safetensors --tensors unused=x.npy --output x.npy",
          "run one.yaml --tensors x.safetensors --output - >> x.safetensors",
          "run /dev/stdin --output one.yaml < one.yaml", "build one.yaml", "build one.yaml --output one.yaml",
          "emit one.yaml --output one.upfuse", "emit bundle --stage plan --output bundle",
          "emit out/plan.txt --output out"}) {
      check_contains(expect(2, str("upfuse ", arguments)).errors, "would destroy the input");
      CHECK_MESSAGE(files() == before, arguments);
    }
  }

  TEST_CASE_FIXTURE(Shell, "standard output gets the result alone, after what a log holds") {
    for (const char* command : {"run one.yaml --device cpu", "build one.yaml", "emit one.yaml"}) {
      expect(0, str("upfuse ", command, " --output result.x"));
      const std::string result = read_text(path("result.x"));
      for (const char* name : {"-", "/dev/stdout", "/dev/fd/1"}) {
        write("log", "earlier\n");
        expect(0, str("upfuse ", command, " --output ", name, " >> log"));
        CHECK(read_text(path("log")) == "earlier\n" + result);
      }
      CHECK(expect(0, str("upfuse ", command, " --output - | cat")).output == result);
    }
    CHECK(!fs::exists(path("-")));
    check_contains(expect(2, "upfuse emit two.yaml --stage cubin --output -").errors, "a directory");
  }

  TEST_CASE_FIXTURE(Shell, "a verdict stays out of a result on standard output") {
    const StandIn gpu;
    // The stand-in computes nothing, so only an empty result is right.
    write("empty.yaml", "{dims: {n: 1}, inputs: {x: [n]}, ops: [neg]}");
    check_contains(expect(0, "upfuse run empty.yaml --dims n=0 --verify --output - > y").errors, "verified");
    CHECK(load_safetensors(path("y")).at("output").shape == std::vector<int64_t>{0});
  }

  TEST_CASE_FIXTURE(Shell, "an output named .npy is one, and holds one tensor") {
    for (const char* name : {"y.npy", "Y.NPY"}) {
      expect(0, str("upfuse run one.yaml --device cpu --tensors x=x.npy --output ", name));
      CHECK(read_text(path(name)) == npy_bytes<float>("<f4", "(2,)", {-1, -2}));
    }
    check_contains(expect(2, "upfuse run two.yaml --output y.npy").errors, "the spec has 2 outputs");
    CHECK(load_npy(path("y.npy")).values == std::vector<float>{-1, -2});
    check_contains(expect(0, "upfuse run one.yaml --device cpu --output y.npz").errors, "in safetensors format");
  }

  TEST_CASE_FIXTURE(Shell, "a full or closed standard output exits with 1") {
    for (const char* command : {"--help", "--version", "check one.yaml", "emit one.yaml", "build one.yaml", "cache",
                                "run one.yaml --device cpu", "run one.yaml --device cpu --output -"}) {
      check_contains(expect(1, str("upfuse ", command, " > /dev/full")).errors, "No space left");
      check_contains(expect(1, str("upfuse ", command, " >&-")).errors, "Bad file descriptor");
    }
    CHECK(Bundle::from_file(path("one.upfuse")).spec().name() == "one");
  }

  TEST_CASE_FIXTURE(Shell, "a stream that carries no result may fail") {
    for (const char* redirection : {">&- 2>&- <&-", "> /dev/full 2>&1"}) {
      expect(0, str("rm -f y.npy; upfuse run one.yaml --device cpu --tensors x=x.npy --output y.npy ", redirection));
      CHECK(load_npy(path("y.npy")).values == std::vector<float>{-1, -2});
      expect(1, str("upfuse check absent.yaml ", redirection));
      expect(2, str("upfuse check --fast ", redirection));
    }
  }

  TEST_CASE_FIXTURE(Shell, "an interrupt leaves no temporary file") {
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
      const int status = signal_while_writing(signal, "--default-signal");
      CHECK((WIFSIGNALED(status) && WTERMSIG(status) == signal));
      CHECK(!has_temporary_file());
      // The signal may have found it inside the rename.
      CHECK((read_text(path("y")) == "earlier" || load_safetensors(path("y")).contains("output")));
    }
  }

  TEST_CASE_FIXTURE(Shell, "a hang-up under nohup changes nothing") {
    CHECK(signal_while_writing(SIGHUP, "--ignore-signal=HUP") == 0);
    CHECK(load_safetensors(path("y")).at("output").values.size() == 8000000);
  }
}

TEST_SUITE("emit_directories") {
  TEST_CASE_FIXTURE(Shell, "a used directory ends as a fresh one would, with every stage of one plan") {
    const auto emit_stages = [&](const char* arguments) {
      expect(0, str("for stage in cuda ptx cubin dot; do upfuse emit ", arguments, " --stage $stage || exit; done"));
    };
    emit_stages("two.yaml --output used/");
    for (const char* end : {".cu", ".ptx", ".cubin"}) CHECK(!name_in("used", "step1_", end).empty());
    emit_stages("one.yaml --output used/");
    emit_stages("one.yaml --output fresh/");
    CHECK(files("used") == files("fresh"));

    expect(0, "upfuse emit two.yaml --stage ptx --output used && upfuse emit two.yaml --stage ptx --output ptx/");
    CHECK(files("used") == files("ptx"));
  }

  TEST_CASE_FIXTURE(Shell, "what the user made or changed there is kept") {
    expect(0, "upfuse emit two.yaml --output out");
    const std::string kernel = name_in("out", "step1_", ".cu");
    const std::string source = read_text(path("out/" + kernel));
    const Files own{{kernel, source + "// tuned by hand\n"},
                    {"step1_copy.cu", source},
                    {kernel + "bin", "from nvcc"},
                    {"mine.cuh", "#pragma once\n"},
                    {"notes.txt", "notes"}};
    for (const auto& file : own) write("out/" + file.first, file.second);
    check_contains(expect(0, "upfuse emit one.yaml --output out").errors, "keeping " + quote(kernel));
    expect(0, "upfuse emit one.yaml --output fresh");
    Files expected = files("fresh");
    expected.insert(own.begin(), own.end());
    CHECK(files("out") == expected);
  }
}

}  // namespace upfuse::test
