// A run as stages, each in tiles, with the tensors that pass between them.

#include <llvm/ADT/STLExtras.h>

#include "ir/cuts/stages.h"
#include "ir/text.h"
#include "runtime/api/internals.h"
#include "runtime/execute/geometry.h"
#include "runtime/pieces/tiling.h"
#include "runtime/reporter.h"

namespace upfuse {

using runtime::Divisions;
using runtime::Engine;
using runtime::Port;
using runtime::Tiling;
using runtime::View;

namespace {

void require_share(int64_t share, int64_t shares) {
  constexpr int64_t kMostShares = 1 << 16;
  if (shares < 1 || shares > kMostShares) fail("shares must lie between 1 and ", kMostShares);
  if (share < 0 || share >= shares) fail("share must lie between 0 and ", shares - 1);
}

Dims named(const ir::Spec& spec, const Ints& sizes) {
  Dims dims;
  for (const auto& [name, size] : llvm::zip(spec.dim_names, sizes)) dims[name] = size;
  return dims;
}

}  // namespace

class Tiler::State {
 public:
  State(const Runner& runner, TileOptions options) : engine(runner), options_(std::move(options)) {
    require_share(options_.share, options_.shares);
    for (const auto& [name, size] : options_.pieces) {
      static_cast<void>(runtime::index_of_dim(engine.spec, name));
      if (size < 1) fail("a piece along ", quote(name), " must have a size of at least 1, not ", size);
    }
    std::vector<int> dims;
    for (int dim = 0; engine.compiles() && dim < std::ssize(engine.spec.dim_names); ++dim) {
      if (options_.memory_bytes > 0 || options_.shares > 1 || is_in_pieces(dim)) dims.push_back(dim);
    }
    std::vector<ir::Stage> stages = ir::find_stages(engine.spec, dims);
    // A refusal comes before any compile.
    std::vector<std::vector<ir::Cuts>> cuts;
    cuts.reserve(stages.size());
    for (const ir::Stage& stage : stages) cuts.push_back(cuts_of(stage));
    for (auto [stage, own] : llvm::zip(stages, cuts)) {
      Tiling tiling(stages.size() == 1 ? engine.whole() : engine.compile(std::move(stage.spec)), std::move(own));
      stages_.push_back({std::move(tiling), stage.tensors, stage.runs_whole});
    }
    engine.bind();
  }

  [[nodiscard]] Ints window(const Ints& dims) const {
    const std::vector<std::optional<Divisions>> divisions = divide(dims);
    const size_t last = stages_.size() - (stages_.size() > 1 && stages_.back().runs_whole ? 2 : 1);
    return divisions[last] ? window_of(*divisions[last]) : Ints(dims.size());
  }

  void run(std::span<const void* const> inputs, std::span<void* const> outputs, const Ints& dims, CUstream stream) {
    const Engine::Turn turn(engine, stream);
    std::vector<View> tensors = engine.borrow(inputs, outputs, dims);
    const std::vector<std::optional<Divisions>> divisions = divide(dims);
    const size_t kept_bytes = passed_bytes(dims);
    int64_t count = 0, done = 0;
    for (const auto& [stage, own] : llvm::zip(stages_, divisions)) {
      if (own) engine.reserve(stage.tiling.routine, window_of(*own), slots_of(*own), kept_bytes);
      count += own ? count_of(*own) : 0;
    }
    char* place = engine.kept(kept_bytes);
    for (const Port* port : passed())
      tensors.push_back(engine.view(*port, std::exchange(place, place + port->room_at(dims)), port->shape_at(dims)));

    runtime::Reporter reporter({.watch = options_.watch});
    for (auto [stage, own] : llvm::zip(stages_, divisions)) {
      std::vector<View> views;
      for (const size_t index : stage.tensors) {
        const bool is_anothers = options_.share > 0 && !is_shared(stage) && index >= inputs.size() && !is_passed(index);
        views.push_back(is_anothers ? View() : tensors[index]);
      }
      if (own) stage.tiling.run(engine, *own, views, stream, [&] { reporter.report("running", ++done, count); });
    }
  }

  Engine engine;

 private:
  struct Stage {
    Tiling tiling;
    /// As in ir::Stage.
    std::vector<size_t> tensors;
    bool runs_whole;
  };

  [[nodiscard]] bool is_in_pieces(int dim) const { return options_.pieces.contains(engine.spec.dim_names[dim]); }
  [[nodiscard]] bool is_passed(size_t tensor) const { return tensor >= engine.ports().size(); }
  /// Each share needs all that passes between stages, and so runs the others in full.
  [[nodiscard]] bool is_shared(const Stage& stage) const { return &stage == &stages_.back() && !stage.runs_whole; }

  [[nodiscard]] std::vector<ir::Cuts> cuts_of(const ir::Stage& stage) const {
    std::vector<ir::Cuts> cuts;
    cuts.reserve(engine.spec.dim_names.size());
    for (int dim = 0; dim < std::ssize(engine.spec.dim_names); ++dim)
      cuts.push_back(is_in_pieces(dim) && !stage.runs_whole ? ir::require_cuts(stage.spec, dim)
                                                            : ir::find_cuts(stage.spec, dim));
    return cuts;
  }

  /// The ports that write the tensors between stages, in their order.
  [[nodiscard]] std::vector<const Port*> passed() const {
    std::vector<const Port*> ports;
    for (const Stage& stage : stages_) {
      for (const auto& [port, index] : llvm::zip(stage.tiling.routine.ports(), stage.tensors)) {
        if (!port.is_input && is_passed(index)) ports.push_back(&port);
      }
    }
    return ports;
  }

  [[nodiscard]] size_t passed_bytes(const Ints& dims) const {
    size_t bytes = 0;
    for (const Port* port : passed()) bytes += port->room_at(dims);
    return bytes;
  }

  /// For each stage. It is empty where nothing falls to this share.
  [[nodiscard]] std::vector<std::optional<Divisions>> divide(const Ints& dims) const {
    std::vector<std::optional<Divisions>> all(stages_.size());
    const size_t other_bytes = engine.constant_bytes() + passed_bytes(dims);
    // The whole stage comes first, since its refusal names the op.
    for (const bool runs_whole : {true, false}) {
      for (auto [stage, own] : llvm::zip(stages_, all)) {
        if (stage.runs_whole != runs_whole) continue;
        const Tiling& tiling = stage.tiling;
        own = is_shared(stage) ? tiling.share_of(dims, options_.share, options_.shares) : tiling.undivided(dims);
        if (own) tiling.divide(*own, runs_whole ? Dims() : options_.pieces, options_.memory_bytes, other_bytes);
      }
    }
    return all;
  }

  TileOptions options_;
  std::vector<Stage> stages_;
};

Tiler::Tiler(const Runner& runner, const TileOptions& options) : state_(std::make_unique<State>(runner, options)) {}
Tiler::Tiler(Tiler&& other) noexcept = default;
Tiler& Tiler::operator=(Tiler&& other) noexcept = default;
Tiler::~Tiler() = default;

Dims Tiler::window(const Dims& dims) const {
  const ir::Spec& spec = state_->engine.spec;
  return named(spec, state_->window(ordered_dims(spec, dims)));
}

void Tiler::run(std::span<const void* const> inputs, std::span<void* const> outputs, const Dims& dims, Stream stream) {
  state_->run(inputs, outputs, ordered_dims(state_->engine.spec, dims), stream);
}

Tensors Tiler::run(const Tensors& inputs) {
  const Spec& spec = state_->engine.source();
  const Dims dims = runtime::dims_in(spec, inputs);
  return runtime::run_on_host(spec.inputs(dims), spec.outputs(dims), inputs,
                              [&](auto sources, auto targets) { run(sources, targets, dims); });
}

std::vector<std::map<std::string, PieceSpan>> find_pieces(const Spec& spec, const Dims& dims,
                                                          const std::function<bool(const Dims&)>& fits, int64_t share,
                                                          int64_t shares) {
  require_share(share, shares);
  const ir::Spec& own = internals(spec);
  const Ints sizes = ordered_dims(own, dims);
  own.check_dims(sizes);
  std::vector<ir::Cuts> cuts;
  cuts.reserve(sizes.size());
  for (int dim = 0; dim < std::ssize(sizes); ++dim) cuts.push_back(ir::find_cuts(own, dim));
  const Tiling tiling({spec, 0, nullptr, nullptr}, std::move(cuts));
  std::optional<Divisions> divisions = tiling.share_of(sizes, share, shares);
  if (!divisions) return {};
  tiling.refine(*divisions, [&] { return fits(named(own, window_of(*divisions))); });
  std::vector<std::map<std::string, PieceSpan>> pieces(count_of(*divisions));
  for (int64_t piece = 0; piece < std::ssize(pieces); ++piece) {
    for (const auto& [name, division, index] : llvm::zip(own.dim_names, *divisions, indices_of(*divisions, piece))) {
      const auto [start, first, until] = division.span(index);
      pieces[piece][name] = {start, division.window, first,
                             until == runtime::Division::kEnd ? std::nullopt : std::optional(until)};
    }
  }
  return pieces;
}

PieceSpan find_window(const Spec& spec, const Dims& dims, const std::string& dim, int64_t first, int64_t until) {
  const ir::Spec& own = internals(spec);
  const Ints sizes = ordered_dims(own, dims);
  own.check_dims(sizes);
  if (first < 0 || until <= first) fail("there are no positions from ", first, " up to ", until);
  const ir::Cuts cuts = ir::find_cuts(own, static_cast<int>(runtime::index_of_dim(own, dim)));
  const int64_t whole = sizes[cuts.dim];
  if (!cuts.obstacle_at(sizes).empty()) return {0, whole, first, until};
  const auto accepts = [&](const Ints& window) {
    return runtime::all_hold(own.constraints, window) && cuts.obstacle_at(window).empty();
  };
  // Enough wherever the first lies within its step.
  const int64_t length = runtime::window_for(cuts, sizes, std::min(until - first, whole) + cuts.step - 1, accepts);
  return {std::clamp<int64_t>(first / cuts.step * cuts.step - cuts.margin(), 0, whole - length), length, first, until};
}

}  // namespace upfuse
