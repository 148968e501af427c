#include "runtime/pieces/streams.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>

#include "ir/cuts/parts.h"
#include "ir/text.h"
#include "runtime/execute/geometry.h"

namespace upfuse::runtime {
namespace {

/// Calls `visit` with a place in the ring, the distance from `start` and a count, for the positions below `end`.
template <class Visit>
void for_each_stretch(int64_t start, int64_t end, int64_t ring, const Visit& visit) {
  for (int64_t position = start, count = 0; position < end; position += count) {
    count = std::min(end - position, ring - position % ring);
    visit(position % ring, position - start, count);
  }
}

}  // namespace

Streams::Streams(const Runner& runner, const std::string& dim, const StreamOptions& options)
    : engine_(runner),
      cuts_(ir::require_cuts(engine_.spec, static_cast<int>(index_of_dim(engine_.spec, dim)))),
      together_(options.together),
      dims_(engine_.spec.dim_hints) {
  constexpr int64_t kMostAdded = 1 << 16;
  take_options(options);
  if (!engine_.compiles()) whole_.emplace(engine_.whole());
  const int64_t chunk = round_up(options.chunk, cuts_.step);
  const int64_t least = std::max(cuts_.margin() + chunk + cuts_.after, cuts_.shortest);
  const auto longer = llvm::seq(least, least + kMostAdded);
  const auto accepted = llvm::find_if(longer, [&](int64_t length) {
    const Sizes dims = dims_for(length);
    return (whole_ ? whole_->accepts(dims) : all_hold(engine_.spec.constraints, dims)) &&
           cuts_.obstacle_at(dims).empty();
  });
  window_ = accepted != longer.end() ? *accepted : least;
  engine_.spec.check_dims(dims_for(window_, options.together));
  ir::require_cuts_at(engine_.spec, cuts_, dims_for(window_));
  if (samples_) ir::require_cuts_at(engine_.spec, *samples_, dims_for(window_));
  ring_ = window_ + cuts_.step;
  if (engine_.compiles()) compile_steps(chunk, options.least_saving);
  // Whole chunks then lie in one piece, which takes fewer copies, and wider ones.
  ring_ = round_up(ring_, chunk);
  if (whole_) reserve(*whole_, window_);
  jobs_.reserve(together_);
  round_.reserve(together_);
  views_.reserve(together_ * engine_.ports().size());
}

void Streams::take_options(const StreamOptions& options) {
  constexpr int64_t kMostTogether = 1024;
  if (!(options.least_saving >= 0)) fail("least_saving must not be negative");
  if (options.chunk < 1 || options.chunk > ir::kMaxAxis) fail("chunk must lie between 1 and ", ir::kMaxAxis);
  if (options.together < 1 || options.together > kMostTogether) fail("together must lie between 1 and ", kMostTogether);
  if (const std::optional<int> batch = engine_.batch_dim()) dims_[*batch] = 1;
  for (const auto& [name, size] : options.dims) {
    if (size < 1 || size > ir::kMaxAxis) fail("the size of ", quote(name), " must lie between 1 and ", ir::kMaxAxis);
    dims_[index_of_dim(engine_.spec, name)] = size;
  }
  if (together_ > 1) {
    samples_ = engine_.samples("advancing streams together");
    if (samples_->dim == cuts_.dim) fail("streams along the batch cannot advance together");
    for (const Port& port : engine_.inputs()) {
      if (samples_->tracks[port.value].axis < 0)
        fail("advancing streams together needs the batch in each input, but ", quote(port.name), " lacks it");
    }
  }
}

void Streams::compile_steps(int64_t chunk, double least_saving) {
  // About so many streams' edges take as long to copy as one takes to write.
  constexpr double kStreamsPerLaunch = 16;
  const auto streams = static_cast<int64_t>(together_);
  const auto sizes_for = [&](int64_t count) {
    const Sizes dims = dims_for(window_, count);
    Shape sizes(dims.begin(), dims.end());
    if (samples_) sizes[samples_->dim] = Size::dim(samples_->dim, dims[samples_->dim]);
    return sizes;
  };
  const double worth = least_saving * (1 + static_cast<double>(streams - 1) / kStreamsPerLaunch);
  ir::Steps steps = ir::find_steps(engine_.spec, cuts_, {sizes_for(streams), chunk, worth});
  earliest_ = steps.earliest;
  for (auto& [spec, advance, input_start, output_starts, lead] : steps.list) {
    const size_t edges = spec.outputs.size() - engine_.outputs().size();
    steps_.push_back({engine_.compile(std::move(spec), edges), advance, input_start, lead, output_starts});
    reserve(steps_.back().routine, lead + advance + cuts_.after);
    ring_ = std::max(ring_, advance + cuts_.after - input_start + cuts_.step);
  }
  if (!steps.ends) {
    Shape sizes = sizes_for(1);
    sizes[cuts_.dim] = Size::dim(cuts_.dim, window_);
    whole_.emplace(engine_.compile(ir::with_dims(engine_.spec, sizes)));
  }
  engine_.bind();
  const Routine& next = steps_.back().routine;
  spare_edges_ = engine_.allocate(next.edge_bytes(dims_for(window_)));
  if (samples_) shared_edges_ = engine_.allocate(2 * next.edge_bytes(dims_for(window_, streams)));
}

void Streams::reserve(const Routine& routine, int64_t length) {
  for (auto streams = static_cast<int64_t>(together_); streams > 0; --streams)
    engine_.reserve(routine, dims_for(length, streams));
}

Streams::Sizes Streams::dims_for(int64_t length, int64_t streams) const {
  Sizes dims(dims_.begin(), dims_.end());
  dims[cuts_.dim] = length;
  if (samples_) dims[samples_->dim] *= streams;
  return dims;
}

Extents Streams::shape_with(const Port& port, int64_t length) const {
  Extents shape = port.shape_at(dims_for(window_));
  if (axis_of(port) >= 0) shape[axis_of(port)] = length;
  return shape;
}

StreamState Streams::open() const {
  StreamState state;
  for (const Port& port : engine_.inputs())
    state.kept.push_back(engine_.allocate(port.info(shape_with(port, ring_)).bytes()));
  if (!steps_.empty()) state.edges = engine_.allocate(steps_.back().routine.edge_bytes(dims_for(window_)));
  return state;
}

int64_t Streams::final_cut(int64_t end) const {
  return end < cuts_.shortest ? 0 : std::max<int64_t>(0, cuts_.last_cut(end));
}

int64_t Streams::last_start(int64_t end) const { return std::max<int64_t>(0, end - window_) / cuts_.step * cuts_.step; }

Extents Streams::output_shape(const Port& port, const StreamState& state, int64_t length, bool is_last) const {
  const int64_t end = state.received + length;
  if (!is_last || end == 0) return shape_with(port, cuts_.place(port.value, final_cut(end) - state.done));
  const int64_t start = last_start(end), size = port.shape_at(dims_for(end - start))[axis_of(port)];
  return shape_with(port, size + cuts_.place(port.value, start - state.done));
}

void Streams::require_length(const StreamState& state, int64_t length, bool is_last) const {
  if (length < 0 || length > ir::kMaxAxis) fail("the length of a chunk must lie between 0 and ", ir::kMaxAxis);
  const int64_t end = state.received + length;
  if (!is_last || end == 0) return;
  const auto outgrows_a_run = [&](const ir::Cuts::Track& track) {
    return track.axis >= 0 && end / cuts_.step > ir::kMaxAxis / 2 / track.per_step;
  };
  // The spec's conditions are about the whole length, as long as one run could have it.
  const bool is_short = llvm::none_of(cuts_.tracks, outgrows_a_run);
  for (const int64_t checked : {is_short ? end : window_, end - last_start(end)}) {
    if (!all_hold(engine_.spec.constraints, dims_for(checked))) engine_.spec.check_dims(dims_for(checked));
    ir::require_cuts_at(engine_.spec, cuts_, dims_for(checked));
  }
}

std::vector<TensorInfo> Streams::inputs(int64_t length) const {
  require_length({}, length, false);
  std::vector<TensorInfo> infos;
  for (const Port& port : engine_.inputs()) infos.push_back(port.info(shape_with(port, length)));
  return infos;
}

std::vector<TensorInfo> Streams::outputs(const StreamState& state, int64_t length, bool is_last) const {
  require_length(state, length, is_last);
  std::vector<TensorInfo> infos;
  for (const Port& port : engine_.outputs()) infos.push_back(port.info(output_shape(port, state, length, is_last)));
  return infos;
}

int64_t Streams::length_of(const Tensors& tensors) const {
  for (const Port& port : engine_.inputs()) {
    const auto given = tensors.find(port.name);
    if (axis_of(port) >= 0 && given != tensors.end() && axis_of(port) < std::ssize(given->second.shape))
      return given->second.shape[axis_of(port)];
  }
  return 0;
}

int64_t Streams::goal_of(const Job& job) const {
  if (!job.is_last) return final_cut(job.end);
  if (whole_) return last_start(job.end) > 0 ? last_start(job.end) + cuts_.margin() : 0;
  int64_t steps = 0;
  for (const auto& [port, target] :
       llvm::zip(engine_.outputs(), llvm::drop_begin(views_, job.views + engine_.inputs().size())))
    steps = std::max(steps, ceil_div(target.shape[axis_of(port)], cuts_.tracks[port.value].per_step));
  return job.first + steps * cuts_.step;
}

std::optional<Streams::Window> Streams::next_window(const Job& job) {
  if (job.done >= job.goal) {
    const int64_t last = last_start(job.end);
    if (!job.is_last || job.end == 0 || !whole_) return {};
    return Window{nullptr, last, job.end - last, job.end, true};
  }
  if (steps_.empty()) {
    const int64_t start = std::max<int64_t>(0, job.done - cuts_.margin());
    return Window{nullptr, start, window_, std::min(job.goal, cuts_.last_cut(start + window_))};
  }
  const int64_t settled = job.state->settled;
  Step& usual = steps_[settled == 0 ? 0 : 1];
  const int64_t full = usual.advance + cuts_.after;
  const int64_t left = job.is_last && !whole_ ? std::min(job.end - settled, full) : full;
  Step& step = left < full && settled > 0 ? steps_.back() : usual;
  return Window{&step, settled + step.input_start, step.lead + left, std::min(job.goal, settled + step.advance)};
}

void Streams::add_job(const Request& request) {
  const auto& [state, push] = request;
  require_length(*state, push->length, push->is_last);
  const bool has_chunk = push->length > 0;
  engine_.require_counts(has_chunk ? push->inputs.size() : engine_.inputs().size(), push->outputs.size());
  if (llvm::any_of(jobs_, [own = state](const Job& job) { return job.state == own; }))
    fail("a stream is given twice in one push");
  Job& job = jobs_.emplace_back(
      Job{state, state->received + push->length, state->done, state->done, 0, push->is_last, has_chunk, views_.size()});
  for (size_t i = 0; i < engine_.inputs().size(); ++i) {
    const Port& port = engine_.inputs()[i];
    views_.push_back(has_chunk ? engine_.borrow(port, push->inputs[i], shape_with(port, push->length)) : View());
  }
  for (size_t i = 0; i < engine_.outputs().size(); ++i) {
    const Port& port = engine_.outputs()[i];
    const View& output = views_.emplace_back(
        engine_.borrow(port, push->outputs[i], output_shape(port, *state, push->length, push->is_last)));
    if (i == 0) push->written = output.shape[axis_of(port)];
  }
  job.goal = goal_of(job);
  job.next = next_window(job);
}

View Streams::kept_of(const Job& job, size_t input) const {
  const Port& port = engine_.inputs()[input];
  return engine_.view(port, job.state->kept[input].data(), shape_with(port, ring_));
}

void Streams::gather(const Job& job, size_t input, const View& window) {
  Copier& copier = engine_.copier;
  const int axis = axis_of(engine_.inputs()[input]);
  const View kept = kept_of(job, input), &chunk = views_[job.views + input];
  if (axis < 0) return copier.add(window, job.has_chunk ? chunk : kept);
  const int64_t start = job.next->start, end = std::clamp(job.end, start, start + window.shape[axis]);
  const int64_t seam = std::clamp(job.state->received, start, end);
  for_each_stretch(start, seam, ring_, [&](int64_t place, int64_t offset, int64_t count) {
    copier.add(window.narrowed(axis, offset, count), kept.narrowed(axis, place, count));
  });
  if (seam < end) {
    copier.add(window.narrowed(axis, seam - start, end - seam),
               chunk.narrowed(axis, seam - job.state->received, end - seam));
  }
  // No final output reads the rest, but another stream's NaN should not lie there.
  const View rest = window.from(axis, end - start);
  copier.add(rest, rest.zeros());
}

void Streams::scatter(const Job& job, size_t output, const View& window) {
  const Port& port = engine_.outputs()[output];
  const int axis = axis_of(port);
  const auto& [step, start, length, until, is_last] = *job.next;
  const int64_t offset = step == nullptr
                             ? cuts_.place(port.value, job.done - start)
                             : cuts_.place(port.value, job.done - job.state->settled) - step->output_starts[output];
  const View& all = views_[job.views + engine_.inputs().size() + output];
  const View rest = all.from(axis, std::min(cuts_.place(port.value, job.done - job.first), all.shape[axis]));
  const int64_t count =
      is_last ? rest.shape[axis] : std::min(cuts_.place(port.value, until - job.done), rest.shape[axis]);
  engine_.copier.add(rest.narrowed(axis, 0, count), window.narrowed(axis, offset, count));
}

void Streams::keep(const Job& job, size_t input) {
  const int axis = axis_of(engine_.inputs()[input]);
  const View kept = kept_of(job, input), &chunk = views_[job.views + input];
  if (axis < 0) return engine_.copier.add(kept, chunk);
  const int64_t start = std::max(job.state->received, job.end - ring_);
  for_each_stretch(start, job.end, ring_, [&](int64_t place, int64_t offset, int64_t count) {
    engine_.copier.add(kept.narrowed(axis, place, count),
                       chunk.narrowed(axis, start - job.state->received + offset, count));
  });
}

void Streams::for_each_row(const View& all, const Extents& each, llvm::function_ref<void(Job&, const View&)> visit) {
  const auto* const batch = std::ranges::mismatch(each, all.shape).in1;
  if (batch == each.end()) return visit(*round_[0], all);
  for (int64_t row = 0; row < std::ssize(round_); ++row)
    visit(*round_[row], all.narrowed(static_cast<int>(batch - each.begin()), row * *batch, *batch));
}

bool Streams::settles(const Job& job) const {
  // Without edges, the next step can start anywhere.
  return job.next->step != nullptr && (job.next->until == job.state->settled + job.next->step->advance ||
                                       (spare_edges_.size() == 0 && job.next->until >= earliest_));
}

void Streams::copy_edges(std::span<const Port> ports, const Sizes& dims, char* shared) {
  const Sizes alone = dims_for(window_);
  size_t offset = 0;
  for (const Port& port : ports) {
    if (!port.is_edge) continue;
    const Extents each = port.shape_at(alone);
    for_each_row(engine_.view(port, shared, port.shape_at(dims)), each, [&](const Job& job, const View& row) {
      const View own = engine_.view(port, job.state->edges.data() + offset, each);
      if (port.is_input && job.state->settled > 0) engine_.copier.add(row, own);
      if (!port.is_input && settles(job)) engine_.copier.add(own, row);
    });
    shared += port.room_at(dims);
    offset += port.room_at(alone);
  }
}

void Streams::run_round(const Window& like, CUstream stream) {
  round_.clear();
  for (Job& job : jobs_) {
    if (job.next && job.next->step == like.step && job.next->length == like.length && round_.size() < together_)
      round_.push_back(&job);
  }
  Routine& routine = like.step != nullptr ? like.step->routine : *whole_;
  const Sizes dims = dims_for(like.length, std::ssize(round_)), alone = dims_for(like.length);
  const auto move = [&](std::span<const Port> ports, size_t count, auto copy) {
    for (size_t i = 0; i < count; ++i) {
      for_each_row(engine_.window(routine, ports[i], dims), ports[i].shape_at(alone),
                   [&](const Job& job, const View& row) { (this->*copy)(job, i, row); });
    }
  };
  // The last round's outputs leave first, since these windows may lie where they do.
  engine_.copier.flush();
  engine_.reserve(routine, dims);
  const bool is_alone = round_.size() == 1;
  const Edges edges = is_alone ? Edges{round_[0]->state->edges.data(), spare_edges_.data()}
                               : Edges{shared_edges_.data(), shared_edges_.data() + shared_edges_.size() / 2};
  move(routine.inputs(), engine_.inputs().size(), &Streams::gather);
  if (!is_alone) copy_edges(routine.inputs(), dims, edges.before);
  engine_.run(routine, dims, stream, {0, 1}, edges);
  move(routine.outputs(), engine_.outputs().size(), &Streams::scatter);
  if (!is_alone) copy_edges(routine.outputs(), dims, edges.after);
  for (Job* job : round_) {
    if (settles(*job)) {
      if (is_alone) std::swap(job->state->edges, spare_edges_);
      job->state->settled = job->next->until;
    }
    job->done = job->next->until;
    job->next = job->next->is_last ? std::nullopt : next_window(*job);
  }
}

void Streams::push(size_t count, llvm::function_ref<Request(size_t)> request, CUstream stream) {
  Engine::Turn turn(engine_, stream);
  jobs_.clear();
  views_.clear();
  for (size_t i = 0; i < count; ++i) add_job(request(i));
  for (const Job& job : jobs_) {
    while (job.next) run_round(Window(*job.next), stream);
  }
  for (const Job& job : jobs_) {
    for (size_t i = 0; i < engine_.inputs().size() && job.has_chunk && !job.is_last; ++i) keep(job, i);
    job.state->received = job.is_last ? 0 : job.end;
    job.state->done = job.is_last ? 0 : job.done;
    if (job.is_last) job.state->settled = 0;
  }
  turn.end();
}

}  // namespace upfuse::runtime
