#include "tools/cli/run.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Format.h>
#include <llvm/Support/Path.h>

#include <cmath>

#include "ir/text.h"
#include "runtime/api/checkpoint_reader.h"
#include "runtime/pieces/engine.h"
#include "upfuse/upfuse.h"

namespace upfuse::cli {
namespace {

bool is_npy_with_name(const std::string& argument) {
  return !llvm::sys::fs::exists(argument) && argument.find('=') != std::string::npos;
}

Tensors load_one(const Spec& spec, const std::string& argument, CheckpointReader& checkpoint) {
  std::set<std::string> names;
  for (const TensorInfo& info : spec.inputs()) names.insert(info.name);
  if (!is_npy_with_name(argument)) return checkpoint.read(argument, names);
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

Tensors run_in_pieces(const Runner& runner, const TileOptions& options, const Tensors& tensors) {
  Tiler tiler(runner, options);
  std::vector<std::string> sizes;
  for (const auto& [name, size] : tiler.window(runtime::dims_in(runner.spec(), tensors)))
    sizes.push_back(str(printable(name), " = ", size));
  if (!sizes.empty()) note(str("each piece, with its overlap, has ", join(sizes)));
  return tiler.run(tensors);
}

Tensors run_on_cpu(const Spec& spec, const RunRequest& request, const Tensors& tensors) {
  if (!request.tiles) return spec.run_on_cpu(tensors);
  const auto weights = std::make_shared<Tensors>();
  for (const TensorInfo& info : spec.weights()) (*weights)[info.name] = tensors.at(info.name);
  return run_in_pieces({spec, weights}, *request.tiles, tensors);
}

Tensors run_on_gpu(const Spec& spec, const std::optional<Bundle>& bundle, Options options, const RunRequest& request,
                   const Tensors& tensors) {
  options.owns_workspace = false;
  Pipeline pipeline = bundle ? Pipeline(*bundle, options) : Pipeline(spec, options);
  pipeline.bind(tensors);
  Tensors outputs = request.tiles ? run_in_pieces(pipeline, *request.tiles, tensors) : pipeline.run(tensors);
  note("ran on the GPU; kernels compiled: " + std::to_string(compilation_count()));
  return outputs;
}

void summarise(const std::string& name, const Tensor& tensor) {
  float low = INFINITY, high = -INFINITY;
  double sum = 0;
  size_t count = 0;
  for (const float value : tensor.values) {
    if (std::isnan(value)) continue;
    low = std::min(low, value);
    high = std::max(high, value);
    sum += value;
    ++count;
  }
  llvm::outs() << printable(name) << ": " << name_of(tensor.dtype) << " " << bracketed(tensor.shape);
  // Infinities of both signs give a NaN that would print with a sign.
  const double mean = std::isnan(sum) ? NAN : sum / static_cast<double>(count);
  if (count > 0) llvm::outs() << llvm::format(", min %g, mean %g, max %g", low, mean, high);
  if (count < tensor.values.size())
    llvm::outs() << ", NaN in " << tensor.values.size() - count << " of " << tensor.values.size();
  llvm::outs() << "\n";
}

std::string extension_of(const Output& output) { return llvm::sys::path::extension(output.path()).lower(); }

void check_can_hold(const Output& output, const Spec& spec) {
  output.refuse_terminal();
  if (extension_of(output) == ".npy" && spec.outputs().size() != 1) {
    throw UsageError(str("a .npy file holds one tensor, but the spec has ", spec.outputs().size(),
                         " outputs; give --output a .safetensors file"));
  }
}

void save(const Output& output, const Tensors& tensors) {
  const bool is_npy = extension_of(output) == ".npy";
  is_npy ? save_npy(output.path(), tensors.begin()->second) : save_safetensors(output.path(), tensors);
  const bool name_tells_format = is_npy || extension_of(output) == ".safetensors";
  note(str("wrote ", quote(output.path()), name_tells_format ? "" : " in safetensors format"));
}

}  // namespace

std::vector<std::string> files_named_by(const std::vector<std::string>& tensor_files) {
  std::vector<std::string> files = tensor_files;
  for (const std::string& argument : tensor_files) {
    if (!is_npy_with_name(argument)) continue;
    for (llvm::StringRef rest = argument; rest.contains('=');) {
      rest = rest.split('=').second;
      files.push_back(rest.str());
    }
  }
  return files;
}

bool run_command(const Spec& spec, const std::optional<Bundle>& bundle, const Options& options,
                 const RunRequest& request) {
  if (request.output) check_can_hold(*request.output, spec);
  // Before the compile, which may take long.
  if (request.tiles) static_cast<void>(Tiler({spec, nullptr}, *request.tiles));
  llvm::raw_ostream& remarks = request.output ? request.output->remarks() : llvm::outs();
  const Tensors tensors = load_tensors(spec, request);
  bool on_gpu = request.device != Device::Cpu;
  if (const auto reason = request.device == Device::Auto ? why_no_gpu() : std::nullopt) {
    note("no GPU: " + *reason);
    if (!bundle) compile_without_gpu(spec, options);
    note("running the CPU reference");
    on_gpu = false;
  }
  const Tensors outputs =
      on_gpu ? run_on_gpu(spec, bundle, options, request, tensors) : run_on_cpu(spec, request, tensors);
  if (request.verify && (on_gpu || request.tiles)) {
    const Verification check = spec.verify(tensors, outputs);
    (check.passed() ? remarks << "verified" : llvm::errs() << "upfuse: error: verification failed")
        << llvm::format(": error %.1e against the CPU reference, tolerance %.1e\n", check.error, check.tolerance);
    if (!check.passed()) return false;
  } else if (request.verify) {
    note("nothing to verify: the result is the CPU reference's own");
  }
  if (request.output) {
    save(*request.output, outputs);
  } else {
    for (const TensorInfo& info : spec.outputs()) summarise(info.name, outputs.at(info.name));
  }
  return true;
}

}  // namespace upfuse::cli
