#include "runtime/pieces/tiling.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>

#include "ir/text.h"
#include "runtime/gpu/graphs.h"

namespace upfuse::runtime {
namespace {

constexpr int64_t kSlots = 2;

int64_t slot_of(int64_t piece) { return piece % kSlots; }

Ints wholes_of(const Divisions& divisions) {
  Ints dims;
  for (const Division& division : divisions) dims.push_back(division.whole);
  return dims;
}

/// What the windows of a dim have beside a piece, at most.
int64_t overlap_of(const ir::Cuts& cuts) { return cuts.margin() + cuts.after + cuts.step - 1; }

/// Equal windows, as short as their count allows.
Division in_pieces_of(Division division, const Ints& dims, int64_t piece, Accepts accepts) {
  const ir::Cuts& cuts = *division.cuts;
  const int64_t whole = division.whole, rest = whole - overlap_of(cuts);
  if (rest <= 1) return division;
  const int64_t count = ceil_div(rest, round_up(std::min(piece, whole), cuts.step));
  division.window = window_for(cuts, dims, ceil_div(rest, count), accepts);
  return division;
}

}  // namespace

int64_t window_for(const ir::Cuts& cuts, Ints dims, int64_t positions, Accepts accepts) {
  const int64_t whole = dims[cuts.dim], wanted = cuts.margin() + cuts.after + round_up(positions, cuts.step);
  int64_t& window = dims[cuts.dim];
  window = whole - std::max<int64_t>(0, whole - std::max(wanted, cuts.shortest)) / cuts.step * cuts.step;
  while (window < whole && !accepts(dims)) window += cuts.step;
  return window;
}

Division::Span Division::span(int64_t index) const {
  const auto cut = [&](int64_t windows) { return within.start + cuts->margin() + windows * advance(); };
  return {within.start + (index == 0 ? 0 : std::min(index * advance(), whole - window)),
          index == 0 ? within.first : std::max(within.first, cut(index)),
          index + 1 == count() ? within.until : std::min(within.until, cut(index + 1))};
}

Ints window_of(const Divisions& divisions) {
  Ints dims;
  for (const Division& division : divisions) dims.push_back(division.window);
  return dims;
}

int64_t count_of(const Divisions& divisions) {
  int64_t count = 1;
  for (const Division& division : divisions) count *= division.count();
  return count;
}

Ints indices_of(const Divisions& divisions, int64_t piece) {
  Ints indices(divisions.size());
  for (size_t dim = divisions.size(); dim-- > 0; piece /= divisions[dim].count())
    indices[dim] = piece % divisions[dim].count();
  return indices;
}

int64_t slots_of(const Divisions& divisions) { return std::min(kSlots, count_of(divisions)); }

Divisions Tiling::undivided(const Ints& dims) const {
  Divisions divisions;
  for (const ir::Cuts& cuts : cuts_) divisions.push_back({&cuts, dims[cuts.dim], dims[cuts.dim]});
  return divisions;
}

std::string Tiling::obstacles_at(const Ints& dims) const {
  std::string text = cuts_.empty() ? "; only axes from the spec's dims can be cut" : "";
  for (const ir::Cuts& cuts : cuts_) {
    if (const std::string_view obstacle = cuts.obstacle_at(dims); !obstacle.empty())
      text += str("; along ", quote(routine.spec.dim_names[cuts.dim]), ", ", obstacle);
  }
  return text;
}

std::optional<Divisions> Tiling::share_of(const Ints& dims, int64_t share, int64_t shares) const {
  const auto accepts = [&](const Ints& window) { return all_hold(routine.spec.constraints, window); };
  Ints factors, counts(dims.size(), 1);
  for (int64_t factor = 2, rest = shares; rest > 1; ++factor) {
    for (; rest % factor == 0; rest /= factor) factors.push_back(factor);
  }
  Divisions divisions = undivided(dims);
  // Each factor goes to the dim whose window it shortens most.
  for (const int64_t factor : llvm::reverse(factors)) {
    std::optional<Division> best;
    for (const Division& now : divisions) {
      const ir::Cuts& cuts = *now.cuts;
      if (!cuts.obstacle_at(dims).empty()) continue;
      const int64_t piece = std::max<int64_t>(1, ceil_div(now.whole - overlap_of(cuts), counts[cuts.dim] * factor));
      const Division next = in_pieces_of(now, dims, piece, accepts);
      const bool beats = !best || next.window * divisions[best->cuts->dim].window < best->window * now.window;
      if (next.window < now.window && beats) best = next;
    }
    if (!best) continue;
    divisions[best->cuts->dim] = *best;
    counts[best->cuts->dim] *= factor;
  }
  const int64_t count = count_of(divisions);
  ensure(count <= shares, "a run has more parts than shares");
  if (const std::string obstacles = obstacles_at(dims); shares > 1 && count == 1 && !obstacles.empty())
    fail("the run cannot be divided into shares", obstacles);
  if (share >= count) return {};
  for (auto [division, index] : llvm::zip(divisions, indices_of(divisions, share)))
    division = {division.cuts, division.window, division.window, division.span(index)};
  return divisions;
}

/// Cuts finer along the dim where that adds the least work for the memory that it saves.
std::optional<Division> Tiling::finer(const Divisions& divisions) const {
  const auto logarithm = [](int64_t a, int64_t b) { return std::log(static_cast<double>(a) / static_cast<double>(b)); };
  const auto accepts = [&](const Ints& window) { return routine.accepts(window); };
  const Ints dims = wholes_of(divisions);
  std::optional<Division> best;
  double least_cost = INFINITY;
  for (const Division& now : divisions) {
    if (!now.cuts->obstacle_at(dims).empty()) continue;
    const int64_t piece = std::max<int64_t>(1, (now.advance() - now.cuts->step) * 15 / 16);
    const Division next = in_pieces_of(now, dims, piece, accepts);
    if (next.window >= now.window) continue;
    const double cost =
        logarithm(next.count() * next.window, now.count() * now.window) / logarithm(now.window, next.window);
    if (cost < least_cost) best = next, least_cost = cost;
  }
  return best;
}

void Tiling::divide(Divisions& divisions, const Dims& pieces, size_t budget, size_t other_bytes) const {
  const Ints dims = wholes_of(divisions);
  for (Division& division : divisions) {
    const auto piece = pieces.find(routine.spec.dim_names[division.cuts->dim]);
    if (piece == pieces.end() || piece->second >= division.whole) continue;
    ir::require_cuts_at(routine.spec, *division.cuts, dims);
    division = in_pieces_of(division, dims, piece->second, [&](const Ints& window) { return routine.accepts(window); });
  }
  const auto bytes = [&](bool is_exact) {
    const Ints window = window_of(divisions);
    return other_bytes + slots_of(divisions) * routine.window_bytes(window) + routine.scratch_bytes(window, is_exact);
  };
  if (!refine(divisions, [&] { return budget == 0 || (bytes(false) <= budget && bytes(true) <= budget); })) {
    fail("the smallest pieces need ", bytes_text(static_cast<double>(bytes(false))),
         " or more, but the memory budget is ", bytes_text(static_cast<double>(budget)), obstacles_at(dims));
  }
}

bool Tiling::refine(Divisions& divisions, llvm::function_ref<bool()> fits) const {
  while (!fits()) {
    const std::optional<Division> next = finer(divisions);
    if (!next) return false;
    divisions[next->cuts->dim] = *next;
  }
  for (const Division& division : divisions) {
    if (division.count() > 1 || division.within.first > 0 || division.within.until != Division::kEnd)
      ir::require_cuts_at(routine.spec, *division.cuts, window_of(divisions));
  }
  return true;
}

void Tiling::copy(Engine& engine, const Divisions& divisions, int64_t piece, const Port& port, View tensor) const {
  if (tensor.data == nullptr) return;
  View window = engine.window(routine, port, window_of(divisions), slot_of(piece));
  for (const auto& [division, index] : llvm::zip(divisions, indices_of(divisions, piece))) {
    const auto [start, first, until] = division.span(index);
    if (first == 0 && until == Division::kEnd) continue;
    const ir::Cuts& cuts = *division.cuts;
    const int axis = cuts.tracks[port.value].axis;
    if (port.is_input) {
      if (axis >= 0) tensor = tensor.narrowed(axis, cuts.place(port.value, start), window.shape[axis]);
      continue;
    }
    if (first >= until) return;
    tensor = tensor.from(axis, cuts.place(port.value, first));
    if (until != Division::kEnd) tensor = tensor.narrowed(axis, 0, cuts.place(port.value, until - first));
    window = window.narrowed(axis, cuts.place(port.value, first - start), tensor.shape[axis]);
  }
  port.is_input ? engine.copier.add(window, tensor) : engine.copier.add(tensor, window);
}

void Tiling::run(Engine& engine, const Divisions& divisions, std::span<const View> tensors, CUstream stream,
                 llvm::function_ref<void()> after_piece) {
  const bool is_on_gpu = engine.context().has_value();
  const auto copying = is_on_gpu ? new_stream(CU_STREAM_NON_BLOCKING) : Owned<CUstream>(nullptr, nullptr);
  const auto wait_for = [&](CUstream work) {
    is_on_gpu ? check(driver().cuStreamSynchronize(work), "running") : void();
  };
  const auto move = [&](int64_t piece, std::span<const Port> ports, std::span<const View> own) {
    for (const auto& [port, tensor] : llvm::zip(ports, own)) copy(engine, divisions, piece, port, tensor);
    engine.copier.flush();
    wait_for(copying.get());
  };
  std::vector<Event> has_run;
  while (is_on_gpu && std::ssize(has_run) < kSlots) has_run.emplace_back(*engine.context());
  wait_for(stream);
  engine.copier.start(copying.get());
  // A piece's outputs leave once the next run is queued, so the GPU is busy while the host waits.
  for (int64_t piece = 0, count = count_of(divisions); piece <= count; ++piece) {
    if (piece < count) {
      move(piece, routine.inputs(), tensors);
      engine.run(routine, window_of(divisions), stream, {slot_of(piece), slots_of(divisions)});
      if (is_on_gpu) check(driver().cuEventRecord(has_run[slot_of(piece)].get(), stream), "running");
    }
    if (piece == 0) continue;
    if (is_on_gpu) check(driver().cuStreamWaitEvent(copying.get(), has_run[slot_of(piece - 1)].get(), 0), "running");
    move(piece - 1, routine.outputs(), tensors.subspan(routine.inputs().size()));
    after_piece();
  }
}

}  // namespace upfuse::runtime
