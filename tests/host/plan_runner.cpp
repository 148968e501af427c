#include "tests/host/plan_runner.h"

#include <dlfcn.h>
#include <llvm/Support/FileSystem.h>

#include <bit>
#include <mutex>

#include "compiler/nvrtc.h"
#include "ir/reference/operations.h"
#include "ir/storage.h"
#include "ir/text.h"
#include "tests/host/launch.h"
#include "tests/support/files.h"

namespace upfuse::test {
namespace {

using compiler::Buffer;
using compiler::BufferId;

using Entry = void (*)(const void* arguments);

/// The device headers, with the stand-ins in place of the two that need a GPU.
const ScratchFolder& kernel_folder() {
  static const ScratchFolder folder;
  static std::once_flag filled;
  std::call_once(filled, [] {
    for (const compiler::Header& header : compiler::device_headers()) folder.write(header.name, header.text);
    for (const char* name : {"primitives.cuh", "wgmma_shapes.cuh", "machine.h"}) {
      folder.write(name, read_text(source_path(str("tests/host/", name))));
    }
  });
  return folder;
}

Entry compile_for_host(const compiler::Kernel& kernel) {
  const std::string name = compiler::hash_text(kernel.source);
  const std::string library = kernel_folder().path(name + ".so");
  if (!llvm::sys::fs::exists(library)) {
    const std::string source = kernel_folder().write(
        name + ".cpp", str(kernel.source, "extern \"C\" void enter(const Kernel* k) { ", kernel.entry, "(*k); }\n"));
    const std::string partial = str(library, ".", std::bit_cast<uintptr_t>(&kernel));
    const Outcome outcome = execute({UPFUSE_HOST_COMPILER, "-std=c++20", "-Og", "-w", "-fPIC", "-shared", "-nostdlib",
                                     "-fno-exceptions", "-fno-strict-aliasing", source, "-o", partial});
    ensure(outcome.status == 0 && !llvm::sys::fs::rename(partial, library), "the host's compiler refuses a kernel:\n",
           outcome.errors);
  }
  void* const handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail(dlerror());
  return reinterpret_cast<Entry>(dlsym(handle, "enter"));
}

class HostRun {
 public:
  HostRun(const ir::Spec& spec, const compiler::Plan& plan, const Tensors& tensors)
      : spec_(spec), plan_(plan), dims_(spec.dims_of(tensors)), workspace_(plan.workspace_bytes.at(dims_), '\xff') {
    for (const Buffer& buffer : plan.buffers) {
      std::vector<char>& bytes =
          memory_.emplace_back(buffer.role == Buffer::Temporary ? 0 : buffer.bytes().at(dims_), '\xff');
      if (buffer.role == Buffer::Constant) bytes = bind_constant(spec, plan, buffer, tensors);
      if (buffer.role == Buffer::Input) encode(tensors.at(spec.values[buffer.index].name), info(buffer), bytes.data());
    }
  }

  Tensors run() {
    for (const compiler::Step& step : plan_.steps) {
      std::visit([&](const auto& work) { run_step(step, work); }, step.work);
    }
    Tensors outputs;
    for (BufferId id = 0; id < std::ssize(plan_.buffers); ++id) {
      if (plan_.buffers[id].role == Buffer::Output) outputs[spec_.outputs[plan_.buffers[id].index].name] = read(id);
    }
    return outputs;
  }

 private:
  [[nodiscard]] TensorInfo info(const Buffer& buffer) const {
    return {"", evaluate(buffer.shape, dims_), buffer.dtype, buffer.layout};
  }

  char* address(BufferId id) {
    const Buffer& buffer = plan_.buffers[id];
    if (buffer.role != Buffer::Temporary) return memory_[id].data();
    return buffer.borrowed_output ? address(*buffer.borrowed_output) : workspace_.data() + buffer.offset.at(dims_);
  }

  Tensor read(BufferId id) { return decode(address(id), info(plan_.buffers[id])); }

  void run_step(const compiler::Step& step, const compiler::Kernel& kernel) {
    HostLaunch launch{kernel.blocks.at(dims_), kernel.threads, kernel.shared_bytes, {}};
    Ints arguments;
    for (const BufferId id : step.buffers) {
      arguments.push_back(std::bit_cast<int64_t>(address(id)));
      launch.regions.push_back({{address(id), static_cast<size_t>(plan_.buffers[id].bytes().at(dims_))},
                                std::count(step.writes.begin(), step.writes.end(), id) > 0});
    }
    arguments.insert(arguments.end(), dims_.begin(), dims_.end());
    const Entry entry = compile_for_host(kernel);
    launch_on_host(launch, [&] { entry(arguments.data()); });
  }

  void run_step(const compiler::Step& step, const compiler::CudnnCall& call) {
    const Tensor x = read(step.buffers[0]);
    const Tensor weights = read(step.buffers[1]);
    const TensorInfo y = info(plan_.buffers[step.buffers[2]]);
    const Ints kernel(weights.shape.begin() + 2, weights.shape.end());
    // cuDNN knows only the forward convolution's formula for the sizes.
    const Ints& large = call.transposed ? y.shape : x.shape;
    const Ints& small = call.transposed ? x.shape : y.shape;
    for (size_t i = 0; i < kernel.size(); ++i) {
      const int64_t room = large[i + 2] + 2 * call.padding[i] - call.dilation[i] * (kernel[i] - 1) - 1;
      ensure(small[i + 2] == room / call.stride[i] + 1, "cuDNN would refuse these sizes");
      ensure(!call.transposed || call.stride[i] == 1 || product(call.dilation) == 1, "cuDNN might fault");
    }
    const ir::ConvOp conv{
        call.transposed, kernel, call.stride, call.padding, call.dilation, large[1] / weights.shape[1], 0, {}};
    encode(ir::reference::convolve(conv, x, weights, nullptr, y.shape), y, address(step.buffers[2]));
  }

  const ir::Spec& spec_;
  const compiler::Plan& plan_;
  Ints dims_;
  std::vector<char> workspace_;
  std::vector<std::vector<char>> memory_;
};

}  // namespace

Tensors run_plan_on_host(const ir::Spec& spec, const compiler::Plan& plan, const Tensors& tensors) {
  return HostRun(spec, plan, tensors).run();
}

}  // namespace upfuse::test
