#include <doctest/doctest.h>

#include <cmath>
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
    for (const std::string& tensors : {weights, folder.path("x.npy")})
      check_contains(expect(1, {"run", tensors}).errors, "holds tensors, not a spec");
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

  TEST_CASE_FIXTURE(Workplace, "run names the --prefix that would work, and it does") {
    for (const std::string wrapper : {"module", "_orig_mod"}) {
      save_safetensors(weights, {{wrapper + ".up.weight", {{1, 1, 2}, {3, 5}}}});
      std::vector<std::string> arguments{"run", spec, "--device", "cpu", "--tensors", weights, "--tensors", input};
      check_contains(expect(1, arguments).errors, "every weight is found with --prefix " + quote(wrapper));
      arguments.insert(arguments.end(), {"--prefix", wrapper});
      CHECK(expect(0, arguments).output == "output: float32 [1, 1, 4], min 3, mean 6, max 10\n");
    }
  }

  TEST_CASE_FIXTURE(Workplace, "run reads a checkpoint from its shards") {
    spec = folder.write("biased.yaml",
                        "{inputs: {x: [1, 1, 2]}, ops: [conv: {name: c, out_channels: 1, kernel_size: 2}]}");
    const std::string first = folder.path("m-1-of-2.safetensors"), second = folder.path("m-2-of-2.safetensors");
    save_safetensors(first, {{"module.c.weight", {{1, 1, 2}, {3, 5}}}});
    save_safetensors(second, {{"module.c.bias", {{1}, {100}}}});
    std::vector<std::string> arguments{"run", spec, "--device", "cpu", "--tensors", input, "--tensors", first};
    check_contains(expect(1, arguments).errors, "only one of 2 shards");
    arguments.insert(arguments.end(), {"--tensors", second});
    check_contains(expect(1, arguments).errors, "--prefix 'module'");
    arguments.insert(arguments.end(), {"--prefix", "module"});
    check_contains(expect(0, arguments).output, "max 113\n");
  }

  TEST_CASE_FIXTURE(Workplace, "the summary counts NaN apart, wherever it stands") {
    spec = folder.write("neg.yaml", "{inputs: {x: [4]}, ops: [neg]}");
    const std::vector<std::pair<std::vector<float>, std::string>> summaries{
        {{NAN, -9, -1, -2}, "min 1, mean 4, max 9, NaN in 1 of 4"},
        {{-9, -1, NAN, -2}, "min 1, mean 4, max 9, NaN in 1 of 4"},
        {{-9, NAN, -1, NAN}, "min 1, mean 5, max 9, NaN in 2 of 4"},
        {{NAN, NAN, NAN, NAN}, "NaN in 4 of 4"},
        {{INFINITY, -INFINITY, 1, 2}, "min -inf, mean nan, max inf"}};
    for (const auto& summary : summaries) {
      save_safetensors(weights, {{"x", {{4}, summary.first}}});
      CHECK(expect(0, {"run", spec, "--device", "cpu", "--tensors", weights}).output ==
            "output: float32 [4], " + summary.second + "\n");
    }
  }

  TEST_CASE_FIXTURE(Workplace, "no command prints the control characters of a name") {
    const StandIn gpu;
    spec = folder.write("\033s.yaml", R"({dims: {"\en": 2}, inputs: {"\ex": ["\en"]}, outputs: ["\ey"],
                                         ops: [relu: {name: "\ey"}]})");
    save_safetensors(weights, {{"\033x", {{1}, {1}}}});
    cache += "\033";
    const std::vector<std::vector<std::string>> commands{
        {"check", spec},
        {"run", spec, "--tensors", weights, "--tensors", weights},
        {"run", spec, "--tensors", weights, "--tensors", "\033=absent", "--output", output},
        {"build", spec, "--output", output + "\033"},
        {"cache"},
        {"doctor"}};
    for (const std::vector<std::string>& command : commands) {
      const Outcome outcome = expect(0, command);
      check_contains(outcome.output + outcome.errors, "\\x1B");
      CHECK_MESSAGE(!contains(outcome.output + outcome.errors, "\033"), command[0]);
    }
    // The stand-in computes nothing, so the verification fails.
    const Outcome bench = expect(1, {"bench", spec});
    check_contains(bench.output, "\\x1Bs \\x1Bn=2");
    CHECK(!contains(bench.output + bench.errors, "\033"));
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
