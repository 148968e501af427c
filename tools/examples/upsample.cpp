#include <upfuse/upfuse.h>

#include <iostream>

int main() try {
  const upfuse::Spec spec =
      upfuse::SpecBuilder()
          .input("x", {4, 64, 32, 32})
          .op("conv_transpose", {{"name", "up"}, {"out_channels", 32}, {"kernel_size", 4}, {"stride", 2}})
          .op("relu")
          .build();  // or Spec::from_file("up.yaml")
  std::cout << upfuse::Program(spec).plan();
  if (const auto reason = upfuse::why_no_gpu()) return std::cout << "not run: " << *reason << "\n", 0;

  upfuse::Pipeline pipeline(spec);       // compiles, or loads from the cache
  pipeline.bind(spec.random_weights());  // or load_safetensors("model.safetensors")
  const upfuse::DeviceTensor x(spec.inputs()[0], spec.random_inputs().at("x"));
  const upfuse::DeviceTensor y(spec.outputs()[0]);
  pipeline.run({x.data()}, {y.data()}, /*stream=*/nullptr);  // any device pointers, any stream
  std::cout << "ran: " << y.download().values.size() << " outputs\n";
} catch (const upfuse::Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
