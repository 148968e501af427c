// A server in small: it keeps pipelines in static objects, and counts the allocations of their warm runs.

#include <upfuse/upfuse.h>

#include <array>
#include <cstdlib>
#include <iostream>

namespace {

thread_local int allocations = 0;

/// Made before upfuse opens any library, and so destroyed after those have shut down.
std::optional<upfuse::Pipeline> early;

/// Along the batch, which any spec of this kind allows. The first push builds the graphs of its CUDA stream.
int allocations_of_pushes(const upfuse::Pipeline& pipeline, const upfuse::DeviceTensor& x) {
  upfuse::ChunkStream stream = upfuse::Streamer(pipeline, "batch", {.chunk = 1}).open();
  const upfuse::DeviceTensor y(stream.outputs(2)[0]);
  const std::array<const void*, 1> inputs{x.data()};
  const std::array outputs{y.data()};
  stream.push(inputs, 1, outputs);
  allocations = 0;
  for (int push = 0; push < 6; ++push) stream.push(inputs, push % 3, outputs);
  return allocations;
}

}  // namespace

// Not inlined, or GCC would take free() for a mismatch. A sanitizer would pair the other forms with its own.
__attribute__((noinline)) void* operator new(size_t bytes) { return ++allocations, std::malloc(bytes); }
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return operator new(bytes); }
__attribute__((noinline)) void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { operator delete(memory); }

/// Takes a spec with one input, one output and a dim `batch`, and then "cudnn" or "fused".
int main(int /*argc*/, char** argv) try {
  const upfuse::Spec spec = upfuse::Spec::from_file(argv[1]);
  const upfuse::Options options{argv[2] == std::string("cudnn") ? upfuse::Backend::Cudnn : upfuse::Backend::Fused};
  early.emplace(spec, options);
  static upfuse::Pipeline late(spec, options);
  static const upfuse::DeviceTensor x(spec.inputs()[0], spec.random_inputs().at("x"));
  static const upfuse::DeviceTensor y(spec.outputs()[0]);
  const std::vector<upfuse::RunOptions> sizes{{}, {upfuse::Dims{{"batch", 1}}}};
  int warm = 0;
  for (upfuse::Pipeline* pipeline : {&*early, &late}) {
    pipeline->bind(spec.random_weights());
    pipeline->reserve(sizes[1].dims);
    for (int round = 0; round < 3; ++round) {
      allocations = 0;
      for (const upfuse::RunOptions& size : sizes) pipeline->run({x.data()}, {y.data()}, nullptr, size);
      if (round > 0) warm += allocations;
    }
  }
  warm += allocations_of_pushes(late, x);
  std::cout << "allocations in warm runs: " << warm << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
