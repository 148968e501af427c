#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Format.h>

#include <algorithm>
#include <numeric>

#include "ir/text.h"
#include "runtime/api/checkpoint_reader.h"
#include "tools/cli/commands.h"
#include "upfuse/upfuse.h"

namespace upfuse::cli {
namespace {

Tensors load_one(const Spec& spec, const std::string& argument, CheckpointReader& checkpoint) {
  std::set<std::string> names;
  for (const TensorInfo& info : spec.inputs()) names.insert(info.name);
  if (llvm::sys::fs::exists(argument) || argument.find('=') == std::string::npos)
    return checkpoint.read(argument, names);
  for (const TensorInfo& info : spec.weights()) names.insert(info.name);
  // A name may hold an equals sign too.
  for (const std::string& name : llvm::reverse(names)) {
    if (argument.starts_with(name + "=")) return {{name, load_npy(argument.substr(name.size() + 1))}};
  }
  note(str("ignoring ", quote(argument), ": there is no such file, and the spec has no tensor ",
           quote(argument.substr(0, argument.find('=')))));
  return {};
}

Tensors load_tensors(const Spec& spec, const RunRequest& request) {
  if (request.tensor_files.empty()) {
    note("no --tensors given: inputs and weights are seeded random data");
    Tensors tensors = spec.random_inputs(0, request.dims);
    tensors.merge(spec.random_weights());
    return tensors;
  }
  CheckpointReader checkpoint(spec, request.prefix);
  Tensors tensors;
  for (const std::string& argument : request.tensor_files) {
    for (auto& [name, tensor] : load_one(spec, argument, checkpoint)) {
      if (tensors.contains(name)) note(str(quote(name), " is given again; using the one from ", quote(argument)));
      tensors[name] = std::move(tensor);
    }
  }
  checkpoint.require_weights(tensors, "missing tensor ", "--prefix");
  return tensors;
}

/// So that a machine without a GPU still shows whether the CUDA path is in order.
void compile_without_gpu(const Spec& spec, const Options& options) {
  const Program program(spec, options);
  try {
    const size_t kernels = program.cubins().size();
    note("generated and compiled " + std::to_string(kernels) + " CUDA kernel" + (kernels == 1 ? "" : "s") +
         " for sm_90");
  } catch (const Error& error) {
    note(std::string("the CUDA was not compiled: ") + error.what());
  }
}

Tensors run_on_gpu(const Spec& spec, const std::optional<Bundle>& bundle, Options options, const Tensors& tensors) {
  options.owns_workspace = false;
  Pipeline pipeline = bundle ? Pipeline(*bundle, options) : Pipeline(spec, options);
  pipeline.bind(tensors);
  Tensors outputs = pipeline.run(tensors);
  note("ran on the GPU; kernels compiled: " + std::to_string(compilation_count()));
  return outputs;
}

void summarise(const std::string& name, const Tensor& tensor) {
  llvm::outs() << name << ": " << name_of(tensor.dtype) << " [";
  llvm::interleaveComma(tensor.shape, llvm::outs());
  llvm::outs() << "]";
  if (!tensor.values.empty()) {
    const auto [low, high] = std::minmax_element(tensor.values.begin(), tensor.values.end());
    const double mean =
        std::accumulate(tensor.values.begin(), tensor.values.end(), 0.0) / static_cast<double>(tensor.values.size());
    llvm::outs() << llvm::format(", min %g, mean %g, max %g", *low, mean, *high);
  }
  llvm::outs() << "\n";
}

}  // namespace

bool run_command(const Spec& spec, const std::optional<Bundle>& bundle, const Options& options,
                 const RunRequest& request) {
  const Tensors tensors = load_tensors(spec, request);
  bool on_gpu = request.device != Device::Cpu;
  if (const auto reason = request.device == Device::Auto ? why_no_gpu() : std::nullopt) {
    note("no GPU: " + *reason);
    if (!bundle) compile_without_gpu(spec, options);
    note("running the CPU reference");
    on_gpu = false;
  }
  const Tensors outputs = on_gpu ? run_on_gpu(spec, bundle, options, tensors) : spec.run_on_cpu(tensors);
  if (request.verify && on_gpu) {
    const Verification check = spec.verify(tensors, outputs);
    (check.passed() ? llvm::outs() << "verified" : llvm::errs() << "upfuse: error: verification failed")
        << llvm::format(": error %.1e against the CPU reference, tolerance %.1e\n", check.error, check.tolerance);
    if (!check.passed()) return false;
  } else if (request.verify) {
    note("nothing to verify: the result is the CPU reference's own");
  }
  if (request.output_file.empty()) {
    for (const TensorInfo& info : spec.outputs()) summarise(info.name, outputs.at(info.name));
  } else {
    save_safetensors(request.output_file, outputs);
    note("wrote '" + request.output_file + "'");
  }
  return true;
}

}  // namespace upfuse::cli
