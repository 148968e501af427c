#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "tools/python/extension/arrays.h"
#include "tools/python/extension/contents.h"
#include "tools/python/extension/pieces.h"
#include "tools/python/extension/transcript.h"
#include "upfuse/upfuse.h"

namespace upfuse::python {
namespace {

namespace nb = nanobind;
using nb::arg;
using std::filesystem::path;

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

Backend backend_named(const std::string& name) {
  if (name == "auto") return Backend::Auto;
  if (name == "fused") return Backend::Fused;
  if (name == "cudnn") return Backend::Cudnn;
  throw Error("backend must be 'auto', 'fused' or 'cudnn', not '" + name + "'");
}

RunOptions options_for(const Signature& signature, const std::optional<Array>& workspace) {
  if (!workspace) return {signature.dims};
  return {signature.dims, const_cast<void*>(workspace->data()), workspace->nbytes()};
}

void run(const Pipeline& pipeline, const Signature& signature, const std::vector<Array>& inputs,
         const std::vector<Array>& outputs, const std::optional<Array>& workspace, uintptr_t stream) {
  signature.check(inputs, outputs);
  pipeline.run(addresses_of(inputs), addresses_of(outputs), std::bit_cast<Stream>(stream),
               options_for(signature, workspace));
}

/// An argument would live until the call ends, so the early workspace comes from a function too.
void run_with_late_outputs(const Pipeline& pipeline, const Signature& signature, const std::vector<Array>& inputs,
                           const std::function<Array()>& allocate_early,
                           const std::function<std::vector<Array>()>& allocate_outputs,
                           const std::optional<Array>& workspace, uintptr_t stream) {
  check_all("input", signature.inputs, inputs, signature.device);
  Array early = allocate_early();
  const LateOutputs outputs{const_cast<void*>(early.data()), [&] {
                              early = {};
                              return addresses_of(allocate_outputs());
                            }};
  pipeline.run_with_late_outputs(addresses_of(inputs), outputs, std::bit_cast<Stream>(stream),
                                 options_for(signature, workspace));
}

/// Likewise the inputs. Their owner keeps them until `release`.
void run_with_exchange(const Pipeline& pipeline, const Signature& signature,
                       const std::function<std::vector<Array>()>& inputs, const std::function<Array(size_t)>& allocate,
                       const std::function<void(size_t)>& release, const std::optional<Array>& workspace,
                       uintptr_t stream) {
  std::vector<Array> given = inputs();
  check_all("input", signature.inputs, given, signature.device);
  const std::vector<void*> addresses = addresses_of(std::exchange(given, {}));
  const Exchange exchange{[&](size_t output) { return const_cast<void*>(allocate(output).data()); }, release};
  pipeline.run_with_exchange(addresses, exchange, std::bit_cast<Stream>(stream), options_for(signature, workspace));
}

std::vector<TensorInfo> weights_of(const Pipeline& pipeline) { return pipeline.spec().weights(); }
std::vector<TensorInfo> weights_of(const PipelineGroup& group) { return group.weights(); }

template <class Bound>
void start_watch(WeightWatch* self, Bound& bound, const std::vector<std::pair<uintptr_t, size_t>>& sources,
                 const std::function<std::map<std::string, Array>(uintptr_t)>& weights) {
  std::vector<DeviceRange> ranges;
  ranges.reserve(sources.size());
  for (const auto& [address, bytes] : sources) ranges.push_back({std::bit_cast<const void*>(address), bytes});
  // It may wait for another thread's capture, which needs the GIL.
  const nb::gil_scoped_release released;
  new (self) WeightWatch(bound, ranges, [&](Stream stream) {
    const nb::gil_scoped_acquire held;
    return to_device_weights(weights_of(bound), weights(std::bit_cast<uintptr_t>(stream)));
  });
}

/// A class with the methods that a pipeline and a group have in common.
template <class Bound>
nb::class_<Bound> define_bound(nb::module_& module, const char* name) {
  return nb::class_<Bound>(module, name)
      .def("bind",
           [](Bound& bound, const HostArrays& weights) { without_gil([&] { bound.bind(to_tensors(weights)); }); })
      .def(
          "bind_on_device",
          [](Bound& bound, const std::map<std::string, Array>& arrays, uintptr_t stream) {
            const std::map<std::string, DeviceWeight> weights = to_device_weights(weights_of(bound), arrays);
            without_gil([&] { bound.bind(weights, std::bit_cast<Stream>(stream)); });
          },
          arg("weights").noconvert(), arg("stream"));
}

const Pipeline& add_to_group(PipelineGroup& group, const Spec& spec, Options options,
                             const std::map<std::string, std::string>& names,
                             const std::function<void(std::string, size_t, size_t)>& watch) {
  options.watch = [&](const Progress& progress) { watch(progress.stage, progress.done, progress.total); };
  const nb::gil_scoped_release released;
  return group.add(spec, options, names);
}

struct CaptureLifetime {
  std::weak_ptr<const void> graph;
};

void define_spec(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro("shape", [](const TensorInfo& info) { return nb::tuple(nb::cast(info.shape)); })
      .def_prop_ro("dtype", [](const TensorInfo& info) { return name_of(info.dtype); })
      .def_prop_ro("layout", [](const TensorInfo& info) { return name_of(info.layout); })
      .def("__repr__",
           [](nb::handle info) { return nb::str("<{0.name}: {0.shape} {0.dtype} {0.layout}>").format(info); });

  nb::class_<Spec>(module, "Spec")
      .def_static(
          "from_file", [](const path& file) { return Spec::from_file(file); }, arg("path"))
      .def_static("from_string", &Spec::from_string, arg("yaml"), arg("origin") = "spec")
      .def_prop_ro("name", &Spec::name)
      .def_prop_ro("dims", &Spec::dims)
      .def("dims_of", &Spec::dims_of, arg("shapes"))
      .def("inputs", &Spec::inputs, arg("dims") = Dims())
      .def("weights", &Spec::weights)
      .def("outputs", &Spec::outputs, arg("dims") = Dims())
      .def("state", &Spec::state)
      .def("reach", &Spec::reach, arg("dim"))
      .def("__str__", &Spec::describe)
      .def(
          "random_inputs",
          [](const Spec& spec, uint64_t seed, const Dims& dims) { return to_numpy(spec.random_inputs(seed, dims)); },
          arg("seed") = 0, arg("dims") = Dims())
      .def(
          "random_weights", [](const Spec& spec, uint64_t seed) { return to_numpy(spec.random_weights(seed)); },
          arg("seed") = 0);
}

void define_pipeline(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(
          "__init__",
          [](Options* self, const std::string& backend, const std::string& schedule, bool rewrites, bool tune,
             int device, const std::optional<std::function<void(const std::string&)>>& progress) {
            // Python takes each run's workspace from the allocator of the caller's library.
            new (self) Options{backend_named(backend),     schedule, rewrites, tune,
                               progress.value_or(nullptr), device,   false,    watch};
          },
          arg("backend"), arg("schedule"), arg("rewrites"), arg("tune"), arg("device"), arg("progress") = nb::none());

  nb::class_<Signature>(module, "Signature")
      .def(nb::init<const Spec&, Dims, int>())
      .def("check", &Signature::check, arg("inputs").noconvert(), arg("outputs").noconvert());

  nb::class_<Bundle>(module, "Bundle")
      .def_static(
          "from_file", [](const path& file) { return Bundle::from_file(file); }, arg("path"))
      .def_prop_ro("spec", &Bundle::spec)
      .def("plan", &Bundle::plan);

  const nb::call_guard<nb::gil_scoped_release> slow;
  define_bound<Pipeline>(module, "Pipeline")
      .def(nb::init<const Spec&, const Options&>(), slow)
      .def(nb::init<const Bundle&, const Options&>(), slow)
      .def("plan", [](const Pipeline& pipeline) { return pipeline.program().plan(); })
      .def("workspace_bytes", &Pipeline::workspace_bytes, slow)
      .def("early_workspace_bytes", &Pipeline::early_workspace_bytes, slow)
      .def("exchange_steps", &Pipeline::exchange_steps, slow)
      .def("run_with_exchange", &run_with_exchange, arg("signature"), arg("inputs"), arg("allocate"), arg("release"),
           arg("workspace").noconvert().none(), arg("stream"))
      .def("run", &run, arg("signature"), arg("inputs").noconvert(), arg("outputs").noconvert(),
           arg("workspace").noconvert().none(), arg("stream"))
      .def("run_with_late_outputs", &run_with_late_outputs, arg("signature"), arg("inputs").noconvert(),
           arg("allocate_early"), arg("allocate_outputs"), arg("workspace").noconvert().none(), arg("stream"));

  define_bound<PipelineGroup>(module, "PipelineGroup")
      .def(nb::init<int>(), slow)
      .def("add", &add_to_group, nb::rv_policy::reference_internal)
      .def("constant_bytes", &PipelineGroup::constant_bytes);

  nb::class_<WeightWatch>(module, "WeightWatch")
      .def("__init__", &start_watch<Pipeline>, nb::keep_alive<1, 2>())
      .def("__init__", &start_watch<PipelineGroup>, nb::keep_alive<1, 2>())
      .def(
          "refresh", [](WeightWatch& self, uintptr_t stream) { self.refresh(std::bit_cast<Stream>(stream)); }, slow);

  nb::class_<CaptureLifetime>(module, "CaptureLifetime")
      .def("__init__",
           [](CaptureLifetime* self, uintptr_t stream) {
             new (self) CaptureLifetime{lifetime_of_capture(std::bit_cast<Stream>(stream))};
           })
      .def_prop_ro("has_ended", [](const CaptureLifetime& self) { return self.graph.expired(); });

  module.def(
      "typical_plan", [](const Spec& spec, const Options& options) { return Program(spec, options).plan(); }, slow);
  module.def(
      "generates_convolutions",
      [](const Spec& spec, const std::string& architecture) {
        return Program(spec, {}, architecture).generates_convolutions();
      },
      slow);
}

nb::tuple import_model(const path& file, const std::vector<std::string>& from, const std::vector<std::string>& to,
                       const std::optional<std::string>& dtype, const Dims& dims) {
  const OnnxOptions options{from, to, dtype ? std::optional(dtype_named(*dtype)) : std::nullopt, dims};
  Imported imported = without_gil([&] { return import_onnx(file, options); });
  return nb::make_tuple(imported.spec.yaml(), to_numpy(std::move(imported.weights)),
                        std::vector<path>(imported.sources.begin(), imported.sources.end()));
}

void save_imported(const Spec& spec, const HostArrays& weights, const std::vector<path>& sources, const path& spec_path,
                   const path& weights_path) {
  Imported{spec, to_tensors(weights), {sources.begin(), sources.end()}}.save(spec_path, weights_path);
}

void define_module(nb::module_& module) {
  // PyTorch's caches keep compiled graphs, and so pipelines, to the end of the process.
  nb::set_leak_warnings(false);
  module.attr("__version__") = UPFUSE_VERSION;
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  define_spec(module);
  define_pipeline(module);
  define_pieces(module);
  define_transcript(module);
  define_contents(module);
  module.def("import_onnx", &import_model, arg("path"), arg("inputs"), arg("outputs"), arg("dtype").none(),
             arg("dims"));
  module.def("save_imported", &save_imported);
  module.def("read_cache_entry", &read_cache_entry);
  module.def("write_cache_entry", &write_cache_entry);
  module.def("draw_progress_bar", [](const std::string& stage, size_t done, size_t total, double seconds) {
    draw_progress_bar({stage, done, total, seconds});
  });
  module.def("why_no_gpu", &why_no_gpu);
  module.def("wait_for_device", &wait_for_device, nb::call_guard<nb::gil_scoped_release>());
  module.def("compilation_count", &compilation_count);
  module.def(
      "load_safetensors", [](const path& file) { return to_numpy(load_safetensors(file)); }, arg("path"));
  module.def("save_safetensors",
             [](const path& file, const HostArrays& tensors) { save_safetensors(file, to_tensors(tensors)); });
}

}  // namespace
}  // namespace upfuse::python

NB_MODULE(_core, module) { upfuse::python::define_module(module); }
