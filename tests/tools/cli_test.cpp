#include <doctest/doctest.h>

#include <filesystem>

#include "ir/text.h"
#include "tests/support/checks.h"
#include "tests/support/npy.h"
#include "tests/support/served.h"
#include "tests/support/stand_in.h"
#include "upfuse/files.h"

namespace upfuse::test {
namespace {

/// A spec whose output is [10, 100, 20, 200] for these tensors.
struct Workplace {
  ScratchFolder folder;
  std::string spec = folder.write(
      "up.yaml",
      "inputs: {x: [1, 1, 2]}\n"
      "ops: [conv_transpose: {name: up, out_channels: 1, kernel_size: 2, stride: 2, bias: false}, relu]\n");
  std::string input = "x=" + folder.write("x.npy", npy_bytes<double>("<f8", "(1, 1, 2)", {1, 2}));
  std::string weights = folder.path("weights.safetensors");
  std::string output = folder.path("output");
  std::string cache = folder.path("cache");

  Workplace() {
    save_safetensors(weights, {{"up.weight", {{1, 1, 2}, {10, 100}, DType::Float16}}, {"unused", {{1}, {0}}}});
  }

  /// Runs the program with every GPU hidden, and checks its exit status.
  Outcome expect(int status, std::vector<std::string> arguments) const {  // NOLINT(modernize-use-nodiscard)
    arguments.insert(arguments.begin(), program_path("upfuse"));
    Outcome outcome = execute(arguments, {"UPFUSE_CACHE_DIR=" + cache, "CUDA_VISIBLE_DEVICES="});
    CHECK_MESSAGE(outcome.status == status, join(arguments, " "), "\n", outcome.errors);
    return outcome;
  }

  [[nodiscard]] std::map<std::string, int64_t> cache_write_times() const {
    std::map<std::string, int64_t> times;
    for (const auto& entry : std::filesystem::directory_iterator(cache))
      times[entry.path()] = entry.last_write_time().time_since_epoch().count();
    return times;
  }
};

}  // namespace

TEST_SUITE("cli") {
  TEST_CASE_FIXTURE(Workplace, "wrong usage exits with 2, and says so on standard error") {
    const std::vector<std::vector<std::string>> usages{{},
                                                       {"compile", spec},
                                                       {"check"},
                                                       {"check", spec, "--fast"},
                                                       {"emit", spec, "--stage", "sass"},
                                                       {"run", spec, "--device", "tpu"},
                                                       {"bench", spec, "--dims", "length"},
                                                       {"run", spec, "--dims", "n=1", "--tensors", weights}};
    for (const std::vector<std::string>& arguments : usages) {
      const Outcome outcome = expect(2, arguments);
      CHECK(outcome.output.empty());
      CHECK(!outcome.errors.empty());
    }
    check_contains(expect(0, {"--help"}).output, "bench");
  }

  TEST_CASE_FIXTURE(Workplace, "a fault of the input or the environment exits with 1") {
    check_contains(expect(1, {"check", folder.path("absent.yaml")}).errors, "absent.yaml");
    check_contains(expect(1, {"check", folder.write("bad.yaml", "inputs: {x: [1]}\nops: [rellu]\n")}).errors,
                   "bad.yaml:2:7");
    check_contains(expect(1, {"emit", spec, "--arch", "sm_80", "--schedule", "wgmma"}).errors, "wgmma");
    check_contains(expect(1, {"run", spec, "--device", "cuda"}).errors, "error");
    check_contains(expect(1, {"run", spec, "--device", "cpu", "--output", folder.path("absent/output")}).errors,
                   "absent/output");
  }

  TEST_CASE_FIXTURE(Workplace, "check prints shapes and the tensors that it expects") {
    const Outcome outcome = expect(0, {"check", spec});
    check_contains(outcome.output, "up.weight");
    check_contains(outcome.output, "[1, 1, 4]");
    CHECK(outcome.errors.empty());
  }

  TEST_CASE_FIXTURE(Workplace, "emit shows each stage") {
    const std::map<std::string, std::string> marks{{"ir", "conv_transpose"},
                                                   {"plan", "fma"},
                                                   {"cuda", "#include"},
                                                   {"ptx", ".target sm_80"},
                                                   {"cubin", "\177ELF"}};
    for (const auto& mark : marks) {
      check_contains(
          expect(0, {"emit", spec, "--stage", mark.first, "--arch", "sm_80", "--backend", "fused", "--schedule", "fma"})
              .output,
          mark.second);
    }
    output += ".cu";
    CHECK(expect(0, {"emit", spec, "--output", output}).output.empty());
    CHECK(read_text(output) == expect(0, {"emit", spec, "--stage", "cuda"}).output);
  }

  TEST_CASE_FIXTURE(Workplace, "run takes safetensors and .npy files of any float type") {
    expect(0, {"run", spec, "--device", "cpu", "--tensors", weights, "--tensors", input, "--output", output});
    const Tensor result = load_safetensors(output).at("output");
    CHECK(result.shape == std::vector<int64_t>{1, 1, 4});
    CHECK(result.values == std::vector<float>{10, 100, 20, 200});
  }

  TEST_CASE_FIXTURE(Workplace, "run takes weights from under a prefix, and inputs by their own names") {
    save_safetensors(
        weights,
        {{"up.weight", {{1, 1, 2}, {1, 1}}}, {"g.up.weight", {{1, 1, 2}, {3, 5}}}, {"x", {{1, 1, 2}, {1, 2}}}});
    expect(0, {"run", spec, "--device", "cpu", "--tensors", weights, "--prefix", "g", "--output", output});
    CHECK(load_safetensors(output).at("output").values == std::vector<float>{3, 5, 6, 10});
    check_contains(expect(1, {"run", spec, "--device", "cpu", "--tensors", weights, "--prefix", "d"}).errors,
                   "'d.up.weight'");
  }

  TEST_CASE_FIXTURE(Workplace, "run writes an empty output for an empty batch, by every route") {
    const StandIn gpu;
    spec = folder.write("served.yaml", kServedSpec);
    save_safetensors(weights, random_data(Spec::from_file(spec), 0, {{"batch", 0}, {"length", 10}}));
    for (const char* route : {"--device=cpu", "--backend=fused", "--backend=cudnn"}) {
      save_file(output, "");
      expect(0, {"run", spec, route, "--tensors", weights, "--verify", "--output", output});
      CHECK(load_safetensors(output).at("output").shape == std::vector<int64_t>{0, 4, 16});
    }
    check_contains(expect(0, {"run", spec, "--device=cpu", "--dims", "batch=3, length=9"}).output, "[3, 4, 14]");
    check_contains(expect(1, {"bench", spec, "--dims", "length=9", "--dims", "length=1"}).errors, "length = 1");
  }

  TEST_CASE_FIXTURE(Workplace, "with no tensors and no GPU, run says what it does instead") {
    const Outcome outcome = expect(0, {"run", spec});
    check_contains(outcome.errors, "random data");
    check_contains(outcome.errors, "CPU reference");
    check_contains(outcome.output, "[1, 1, 4]");
  }

  TEST_CASE_FIXTURE(Workplace, "a failed run names the tensor, and leaves an existing output as it was") {
    save_file(output, "earlier");
    const std::string misshapen = "x=" + folder.write("long.npy", npy_bytes<float>("<f4", "(1, 1, 3)", {1, 2, 3}));
    check_contains(expect(1, {"run", spec, "--device", "cpu", "--tensors", input, "--output", output}).errors,
                   "missing tensor 'up.weight'");
    check_contains(
        expect(1, {"run", spec, "--device", "cpu", "--tensors", weights, "--tensors", misshapen, "--output", output})
            .errors,
        "tensor 'x' has shape [1, 1, 3]");
    CHECK(read_text(output) == "earlier");
  }

  TEST_CASE_FIXTURE(Workplace, "a second process with a warm cache compiles nothing") {
    const std::vector<std::string> arguments{"emit", spec, "--stage", "cubin", "--backend", "fused"};
    const std::string cubin = expect(0, arguments).output;
    const auto times = cache_write_times();
    REQUIRE(!times.empty());
    CHECK(expect(0, arguments).output == cubin);
    CHECK(cache_write_times() == times);
  }

  TEST_CASE_FIXTURE(Workplace, "a cache that cannot be written only costs a warning") {
    save_file(cache, "a file, not a folder");
    check_contains(expect(0, {"emit", spec, "--stage", "cubin", "--backend", "fused"}).errors, "UPFUSE_CACHE_DIR");
  }

  TEST_CASE("the example runs") {
    const Outcome outcome = execute({program_path("upfuse_example")}, {"CUDA_VISIBLE_DEVICES="});
    CHECK_MESSAGE(outcome.status == 0, outcome.errors);
    check_contains(outcome.output, "conv_transpose");
  }
}

}  // namespace upfuse::test
