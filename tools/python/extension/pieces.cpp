#include "tools/python/extension/pieces.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>

#include "tools/python/extension/arrays.h"
#include "upfuse/pieces.h"

namespace upfuse::python {
namespace {

namespace nb = nanobind;
using nb::arg;
using Arrays = std::vector<Array>;

/// The weights of the CPU reference, which streams and tiles share with their pipeline.
struct HostWeights {
  std::shared_ptr<Tensors> tensors = std::make_shared<Tensors>();
};

/// Weights of the same shapes are overwritten where they lie, as on a GPU, since another thread's push may be reading.
void bind_on_host(HostWeights& weights, const HostArrays& arrays) {
  Tensors given = to_tensors(arrays);
  const auto is_alike = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.shape == b.second.shape;
  };
  if (!std::ranges::equal(given, *weights.tensors, is_alike)) return weights.tensors->swap(given);
  for (auto& [name, tensor] : *weights.tensors) std::ranges::copy(given.at(name).values, tensor.values.begin());
}

NumpyArrays run_reference(const HostWeights& weights, const Spec& spec, const HostArrays& inputs) {
  Tensors tensors = to_tensors(inputs);
  tensors.insert(weights.tensors->begin(), weights.tensors->end());
  {
    const nb::gil_scoped_release released;
    tensors = spec.run_on_cpu(tensors);
  }
  return to_numpy(std::move(tensors));
}

std::vector<void*> addresses(const char* role, const std::vector<TensorInfo>& infos, const Arrays& arrays, int device) {
  check_all(role, infos, arrays, device, /*takes_host=*/true);
  return addresses_of(arrays);
}

/// Each has a stream, its inputs, their length, its outputs, and whether it ends.
void push(Streamer& streamer, const std::vector<std::tuple<ChunkStream*, Arrays, int64_t, Arrays, bool>>& given,
          int device, uintptr_t cuda_stream) {
  std::vector<std::vector<void*>> pointers;
  std::vector<Streamer::Push> pushes;
  for (const auto& [stream, inputs, length, outputs, is_last] : given) {
    Streamer::Push& push = pushes.emplace_back(Streamer::Push{stream, {}, length, {}, is_last});
    if (length > 0 || !inputs.empty())
      push.inputs = pointers.emplace_back(addresses("input", streamer.inputs(length), inputs, device));
    push.outputs = pointers.emplace_back(addresses("output", stream->outputs(length, is_last), outputs, device));
  }
  const nb::gil_scoped_release released;
  streamer.push(pushes, std::bit_cast<Stream>(cuda_stream));
}

/// The Python object lives on, to keep its pipeline alive. It need not keep a copy of the weights.
Runner used_up(Runner& runner) { return std::exchange(runner, {runner.spec(), nullptr}); }

/// `allocate` gives an address, and what owns it.
Runner hosted(const Spec& spec, std::optional<int> gpu, std::function<Runner(const Spec&)> compile,
              std::function<std::pair<uintptr_t, nb::object>(size_t)> allocate) {
  const auto own = [allocate = std::move(allocate)](size_t bytes) {
    const nb::gil_scoped_acquire held;
    auto [address, owner] = allocate(bytes);
    return std::shared_ptr<void>(std::bit_cast<void*>(address), [handle = owner.release()](void*) {
      const nb::gil_scoped_acquire held_again;
      handle.dec_ref();
    });
  };
  return Runner::hosted(spec, {gpu, std::move(compile), own});
}

template <class Pieces, class... Rest>
void run(Pieces& pieces, const Signature& signature, const Arrays& inputs, const Arrays& outputs, uintptr_t stream,
         const Rest&... rest) {
  const std::vector<void*> sources = addresses("input", signature.inputs, inputs, signature.device);
  const std::vector<void*> targets = addresses("output", signature.outputs, outputs, signature.device);
  const nb::gil_scoped_release released;
  pieces.run(sources, targets, signature.dims, rest..., std::bit_cast<Stream>(stream));
}

}  // namespace

void watch(const Progress& progress) {
  draw_progress_bar(progress);
  const nb::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void define_pieces(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> slow;
  nb::class_<Reach>(module, "Reach")
      .def_ro("obstacle", &Reach::obstacle)
      .def_ro("before", &Reach::before)
      .def_ro("after", &Reach::after)
      .def_ro("step", &Reach::step)
      .def_ro("ratios", &Reach::ratios)
      .def("__repr__", [](nb::handle reach) {
        return nb::str(nb::cast<const Reach&>(reach).obstacle.empty()
                           ? "<{0.before} before, {0.after} after; ratios {0.ratios}; step {0.step}>"
                           : "<no bound: {0.obstacle}>")
            .format(reach);
      });

  nb::class_<HostWeights>(module, "HostWeights").def(nb::init()).def("bind", &bind_on_host).def("run", &run_reference);
  nb::class_<Runner>(module, "Runner")
      .def(nb::init<const Pipeline&>(), nb::keep_alive<1, 2>())
      .def("__init__",
           [](Runner* self, const Spec& spec, const HostWeights& weights) { new (self) Runner(spec, weights.tensors); })
      .def_static(
          "compiling",
          [](const Spec& spec, const HostArrays& weights, std::optional<int> gpu) {
            return Runner::compiling(spec, std::make_shared<Tensors>(to_tensors(weights)),
                                     gpu ? std::optional(Options{.device = *gpu, .watch = watch}) : std::nullopt);
          },
          arg("spec"), arg("weights"), arg("gpu").none())
      .def_static("hosted", &hosted, arg("spec"), arg("gpu").none(), arg("compile"), arg("allocate"));

  nb::class_<ChunkStream>(module, "ChunkStream")
      .def("outputs", &ChunkStream::outputs)
      .def("reset", &ChunkStream::reset);
  nb::class_<Streamer>(module, "Streamer")
      .def(
          "__init__",
          [](Streamer* self, Runner& runner, const std::string& dim, int64_t chunk, int64_t together, const Dims& dims,
             std::optional<double> least_saving) {
            new (self) Streamer(used_up(runner), dim,
                                {chunk, together, dims, least_saving.value_or(StreamOptions().least_saving)});
          },
          arg(), arg(), arg(), arg(), arg(), arg().none(), nb::keep_alive<1, 2>(), slow)
      .def("inputs", &Streamer::inputs)
      .def("open", &Streamer::open, nb::keep_alive<0, 1>())
      .def("push", &push, arg("pushes").noconvert(), arg("device"), arg("stream"));

  nb::class_<Tiler>(module, "Tiler")
      .def(
          "__init__",
          [](Tiler* self, Runner& runner, const Dims& pieces, size_t memory, int64_t share, int64_t shares) {
            new (self) Tiler(used_up(runner), {pieces, memory, watch, share, shares});
          },
          nb::keep_alive<1, 2>(), slow)
      .def("window", &Tiler::window, slow)
      .def("run", &run<Tiler>, arg("signature"), arg("inputs").noconvert(), arg("outputs").noconvert(), arg("stream"));
  nb::class_<PieceSpan>(module, "PieceSpan")
      .def_ro("start", &PieceSpan::start)
      .def_ro("length", &PieceSpan::length)
      .def_ro("first", &PieceSpan::first)
      .def_ro("until", &PieceSpan::until);
  module.def("find_pieces", &find_pieces);
  module.def("find_window", &find_window);
  nb::class_<Batcher>(module, "Batcher")
      .def(nb::init<const Runner&, const std::string&>(), nb::keep_alive<1, 2>(), slow)
      .def("run", &run<Batcher, std::vector<int64_t>>, arg("signature"), arg("inputs").noconvert(),
           arg("outputs").noconvert(), arg("stream"), arg("lengths"));
}

}  // namespace upfuse::python
