#include <doctest/doctest.h>

#include <cmath>

#include "runtime/gpu/driver.h"
#include "tests/support/checks.h"
#include "upfuse/upfuse.h"

namespace upfuse::test {
namespace {

constexpr const char* kUpsample = R"(
dims: {batch: 2}
inputs: {x: [batch, 16, 9, 12]}
ops:
  - conv_transpose: {name: up, out_channels: 16, kernel_size: 4, stride: 2, padding: 1}
  - mish
)";

/// Like most callers' streams, it does not wait for the default one.
class OwnStream {
 public:
  OwnStream() {
    const runtime::Context::Scope scope(context_);
    runtime::check(runtime::driver().cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "creating a stream");
  }
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;
  ~OwnStream() {
    const runtime::Context::Scope scope(context_);
    api_.cuStreamDestroy(stream_);
  }

  [[nodiscard]] Stream get() const { return stream_; }

 private:
  const runtime::Driver& api_ = runtime::driver();
  runtime::Context context_{-1};
  Stream stream_ = nullptr;
};

/// Fresh memory may still hold an earlier run's right answer.
DeviceTensor poisoned(const TensorInfo& info) { return {info, {info.shape, std::vector<float>(info.elements(), NAN)}}; }

void* past(const DeviceTensor& tensor, size_t bytes) { return static_cast<char*>(tensor.data()) + bytes; }

}  // namespace

TEST_SUITE("gpu_pipeline") {
  TEST_CASE("a pipeline runs on the caller's stream and workspace, at several sizes") {
    const Spec spec = Spec::from_string(kUpsample);
    const OwnStream stream;
    for (const Backend backend : {Backend::Auto, Backend::Fused, Backend::Cudnn}) {
      Pipeline pipeline(spec, {.backend = backend, .owns_workspace = false});
      pipeline.bind(spec.random_weights());
      for (const int64_t batch : {2, 1, 5}) {
        INFO("backend ", static_cast<int>(backend), ", batch ", batch);
        const Dims dims{{"batch", batch}};
        const Tensors tensors = random_data(spec, 0, dims);
        const DeviceTensor x(spec.inputs(dims)[0], tensors.at("x"));
        const DeviceTensor y = poisoned(spec.outputs(dims)[0]);
        const DeviceTensor workspace(
            TensorInfo{"workspace", {static_cast<int64_t>(pipeline.workspace_bytes(dims) / 4 + 1)}});
        pipeline.run({x.data()}, {y.data()}, stream.get(), {dims, workspace.data(), workspace.info().bytes()});
        CHECK(spec.verify(tensors, {{"output", y.download()}}).passed());
      }
    }
  }

  TEST_CASE("a device tensor converts to its type and layout, and back") {
    const Tensor contents{{1, 2, 3}, {1, 2, 3, 4, 5, 2049}};
    const DeviceTensor tensor({"t", contents.shape, DType::Float16, Layout::ChannelsLast}, contents);
    CHECK(tensor.download().values == std::vector<float>{1, 2, 3, 4, 5, 2048});
    check_contains(error_of([&] { const DeviceTensor misshapen({"t", {6}}, contents); }), "'t'");
  }

  TEST_CASE("bad arguments are errors, and leave the pipeline usable") {
    const Spec spec = Spec::from_string(kUpsample);
    const Tensors tensors = random_data(spec);
    const DeviceTensor x(spec.inputs()[0], tensors.at("x"));
    const DeviceTensor y = poisoned(spec.outputs()[0]);
    Pipeline pipeline(spec, {.backend = Backend::Fused});
    const auto error_with = [&](const void* input, void* output) {
      return error_of([&] { pipeline.run({input}, {output}); });
    };

    check_contains(error_with(x.data(), y.data()), "must be bound");
    pipeline.bind(tensors);
    check_contains(error_with(nullptr, y.data()), "input 'x' is a null pointer");
    check_contains(error_with(x.data(), nullptr), "output 'output' is a null pointer");
    check_contains(error_with(past(x, 4), y.data()), "input 'x' is not aligned");
    check_contains(error_with(past(y, 256), y.data()), "overlaps input 'x'");
    check_contains(error_of([&] { pipeline.run({x.data(), x.data()}, {y.data()}); }), "was given 2");
    check_contains(error_of([&] {
                     pipeline.run({x.data()}, {y.data()}, nullptr, {.dims = Dims{{"bach", 2}}});
                   }),
                   "did you mean 'batch'");

    pipeline.run({x.data()}, {y.data()});
    CHECK(spec.verify(tensors, {{"output", y.download()}}).passed());
  }

  TEST_CASE("binding again replaces the weights, unless one is missing") {
    const Spec spec = Spec::from_string(kUpsample);
    Pipeline pipeline(spec, {.backend = Backend::Fused});
    pipeline.bind(spec.random_weights(1));
    const Tensors second = random_data(spec, 2);
    CHECK(!spec.verify(second, pipeline.run(second)).passed());
    pipeline.bind(second);
    CHECK(spec.verify(second, pipeline.run(second)).passed());

    Tensors incomplete = spec.random_weights(3);
    incomplete.erase("up.bias");
    check_contains(error_of([&] { pipeline.bind(incomplete); }), "missing tensor 'up.bias'");
    CHECK(spec.verify(second, pipeline.run(second)).passed());
  }
}

TEST_SUITE("gpu_cli") {
  TEST_CASE("a second process compiles nothing") {
    const ScratchFolder folder;
    const std::vector<std::string> command{program_path("upfuse"),
                                           "run",
                                           folder.write("up.yaml", kUpsample),
                                           "--device",
                                           "cuda",
                                           "--backend",
                                           "fused",
                                           "--verify"};
    for (const std::string count : {"1", "0"}) {
      const Outcome outcome = execute(command, {"UPFUSE_CACHE_DIR=" + folder.path("cache")});
      CHECK_MESSAGE(outcome.status == 0, outcome.errors);
      check_contains(outcome.output, "verified");
      check_contains(outcome.errors, "kernels compiled: " + count);
    }
  }

  TEST_CASE("the example runs on the GPU") {
    const Outcome outcome = execute({program_path("upfuse_example")});
    CHECK_MESSAGE(outcome.status == 0, outcome.errors);
    check_contains(outcome.output, "ran: ");
  }
}

TEST_SUITE("gpu_tuning") {
  TEST_CASE("tuning reports its progress, and its winner is remembered") {
    const EmptyCache cache;
    const Spec spec = Spec::from_string(
        "{inputs: {x: [2, 4, 64]}, ops: [conv_transpose: {out_channels: 4, kernel_size: 2, stride: 2}, relu]}");
    std::vector<std::string> lines;
    Options options{.backend = Backend::Fused, .schedule = "fma", .tune = true};
    options.progress = [&](const std::string& line) { lines.push_back(line); };
    Pipeline tuned(spec, options);
    CHECK(lines.size() > 2);
    for (const std::string& line : lines) CHECK_MESSAGE(!contains(line, "refused"), line);
    const Tensors tensors = random_data(spec);
    tuned.bind(tensors);
    CHECK(spec.verify(tensors, tuned.run(tensors)).passed());

    lines.clear();
    for (const bool tune : {true, false}) {
      options.tune = tune;
      CHECK(Pipeline(spec, options).program().plan() == tuned.program().plan());
      CHECK(lines.empty());
    }
  }
}

}  // namespace upfuse::test
