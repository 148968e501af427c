#include "compiler/kernels/parts/tiling/tile_writer.h"

#include "compiler/kernels/parts/epilogue/statistics.h"

namespace upfuse::compiler {

using ir::Convolution;

TileWriter::TileWriter(const KernelProblem& problem, const Tiling& tiling, const Target& target)
    : problem_(problem),
      tile_(problem),
      t_(tiling),
      target_(target),
      code_(KernelCode::for_problem(problem)),
      writer_(problem, target, code_),
      partials_(add_partials(code_, problem, tile_,
                             (tile_.separates_frames    ? floor_div(t_.tiles->plane_cells, t_.tiles->size)
                              : tile_.separates_samples ? t_.tiles->sample_count
                                                        : t_.tiles->count) *
                                 t_.cells.phase_groups())) {
  write_geometry();
  write_staging();
  write_epilogue();
}

void TileWriter::write_geometry() {
  Code& code = writer_.settings;
  const Tiles& tiles = *t_.tiles;
  write_sizes(code, tile_);
  code.size_function("Int3", "input_size", extents_text(tile_.input));
  code.heading("Cells, tiles and jobs: see tiles.cuh.");
  // Idle consumers count a little past the last tile.
  code.line("using Index = ", writer_.index_type((tiles.count + 4096) * tiles.size), ";");
  code.constants({{"cell", t_.cells.cell},
                  {"origin", t_.cells.origin},
                  {"step", t_.cells.step},
                  {"job_phases", t_.cells.job_phases},
                  {"teams", t_.teams()},
                  {"thread_cells", t_.thread_cells},
                  {"lanes", t_.lanes},
                  {"tile_channels", t_.tile_channels},
                  {"channel_run", t_.channel_run},
                  {"job_splits", t_.job_splits},
                  {"box_height", tiles.mode == RowMode::Box ? tiles.size / 8 : 1},
                  {"spans_planes", tiles.span_planes},
                  {"pads_samples", tiles.span_planes && tile_.separates_samples},
                  {"within_rows", tiles.mode == RowMode::Whole},
                  {"mixes_groups", t_.mixes_groups}});
  code.size_function("Int3", "cells", extents_text(t_.cells.count));
  code.size_function("Index", "pitch", tiles.pitch.text());
  code.size_function("Index", "plane_cells", tiles.plane_cells.text());
  code.size_function("Index", "tiles", tiles.count.text());
  if (tile_.row_reductions.empty()) return;
  code.constants(
      {{"row_strips", tiles.pitch.hint() / 16}, {"rows_are_full", tiles.pitch * t_.cells.cell[2] == tile_.output[2]}});
}

void TileWriter::write_staging() {
  const Staging& staging = t_.staging;
  // A small output should stay in the L2 cache for its reader.
  constexpr double kLargeOutput = 1 << 25;
  // So should a sector that a later job finishes.
  const bool leaves_seams = staging.channels > 0 && !staging.aligned && t_.cells.job_phases[1] < t_.cells.cell[1];
  const bool streams =
      tile_.convolves && tile_.stores_planes() && tile_.output_elements() > kLargeOutput && !leaves_seams;
  // From this cost on, the arithmetic is worth spreading out between the stores. Store warps always gain by it.
  constexpr double kLeastPacedCost = 6;
  // Beside the results of a reduction along rows, a direct store has no register left for it.
  const bool has_room = staging.channels > 0 || tile_.row_reductions.empty();
  const bool paces =
      t_.is_persistent() && has_room && (tile_.epilogue_cost >= kLeastPacedCost || staging.store_warps > 0);
  Code& code = writer_.settings;
  code.heading("Stores: see direct_store.cuh and staged_store.cuh.");
  code.constants({{"streams_output", streams},
                  {"paces_stores", paces},
                  {"store_warps", staging.store_warps},
                  {"scratch_bytes", t_.scratch_bytes}});
  if (staging.channels == 0) return;
  code.open("struct Staging");
  code.constants({{"channels", staging.channels},
                  {"runs", staging.runs},
                  {"row_length", staging.row_length},
                  {"period", staging.period},
                  {"strips", staging.strips},
                  {"edge_strips", staging.edge_strips},
                  {"aligned", staging.aligned}});
  code.close(";");
  if (const Size plane = max(tile_.output[1] * tile_.output[2], t_.tiles->plane_cells); !plane.is_fixed()) {
    code_.constraints.push_back({2 * kMostStagedPixels - 1 - plane,
                                 "a plane is too large for a kernel that stages its stores; "
                                 "give dims larger sizes to tune for"});
  }
}

void TileWriter::write_epilogue() {
  const auto along_w = [&](const Level& level) { return vector_along_w(tile_, t_.cells, level); };
  EpilogueWriter epilogue(writer_, along_w);
  std::vector<Sink> sinks;
  for (size_t i = 0; i < partials_.size(); ++i)
    sinks.push_back(epilogue.partial_reduction(tile_.partial_reductions[i], i, partials_[i]));
  for (const TileStore& store : tile_.stores) {
    Sink& sink = sinks.emplace_back(epilogue.direct_store(store.result, t_.channel_run, along_w(store.level)));
    if (&store != &tile_.stores.front() || t_.staging.channels == 0) continue;
    const std::string arguments = str("<", epilogue.destination(store.result, 1, 1), ", Staging>(job, ",
                                      writer_.write(problem_.buffer_of_result(store.result)));
    sink = {Sink::Staged, sink.value, "store_staged" + arguments};
    if (t_.staging.store_warps == 0) continue;
    writer_.settings.line("template <class Job>");
    writer_.settings.line("UPFUSE_INLINE void copy_out(const Job& job) const { copy_staged", arguments, "); }");
  }
  epilogue.write_function(tile_.convolves ? "sums" : "loaded", sinks, t_.channel_run);
}

void TileWriter::write_input(const std::vector<Span>& spans) {
  const ir::NodeId id = tile_.convolves ? problem_.anchor().operands[Convolution::Input] : problem_.group.anchor;
  write_at_spot(writer_, "UPFUSE_INLINE float input(const Spot& at) const", id, {writer_, spans});
}

void TileWriter::write_bias_and_weights(Packing packing) {
  write_at_spot(writer_, "UPFUSE_INLINE float bias(const Spot& at) const",
                problem_.anchor().operands[Convolution::Bias], {writer_, {channel_span(t_.channel_run)}});
  packing.axes.insert(packing.axes.begin(), {t_.channel_tiles, {.output = static_cast<int32_t>(t_.tile_channels)}});
  packing.span = t_.mixes_groups ? tile_.channels() : tile_.group_outputs;
  packing.padded_span = round_up(packing.span, t_.tile_channels);
  writer_.write_weights("weights()", problem_.group.anchor, std::move(packing));
}

KernelCode TileWriter::finish(const KernelWriter::Entry& entry, const SharedMemory& memory, const Solve& solve) {
  const Launch launch = t_.write_pipeline(writer_.settings, memory, t_.blocks(t_.tiles->count, target_));
  finish_with_statistics(writer_, entry, launch, tile_, partials_, solve);
  return std::move(code_);
}

}  // namespace upfuse::compiler
