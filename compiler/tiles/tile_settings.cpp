#include "compiler/tiles/tile_settings.h"

namespace upfuse::compiler {
namespace {

std::string braced_sizes(const Extents& sizes) {
  return braced(std::array{sizes[0].int_text(), sizes[1].int_text(), sizes[2].int_text()});
}

void write_geometry(Code& code, const TileProblem& problem, const Tiling& t) {
  code.constants("int", {{"groups", str(problem.groups)},
                         {"group_inputs", str(problem.group_inputs)},
                         {"group_outputs", str(problem.group_outputs)}});
  code.size_function("int", "batch", problem.batch.int_text());
  code.size_function("Int3", "input_size", braced_sizes(problem.input));
  code.size_function("Int3", "output_size", braced_sizes(problem.output));

  code.heading("Cells and tiles: see tile.cuh.");
  code.constants("Int3", {{"cell", braced(t.cells.cell)},
                          {"origin", braced(t.cells.origin)},
                          {"step", braced(t.cells.step)},
                          {"pass", braced(t.cells.pass)}});
  code.size_function("Int3", "cells", braced_sizes(t.cells.count));
  code.size_function("Index", "pitch", t.tiles->pitch.text());
  code.size_function("Index", "plane_cells", t.tiles->plane_cells.text());
  code.size_function("Index", "tiles", t.tiles->count.text());
  code.constants("bool", {{"spans_planes", bool_literal(t.tiles->span_planes)},
                          {"pads_samples", bool_literal(t.tiles->span_planes && problem.separates_samples)},
                          {"within_rows", bool_literal(t.tiles->mode == RowMode::Whole)}});
  if (problem.row_reductions.empty()) return;
  code.constants("int", {{"row_strips", str(t.tiles->pitch.hint() / 16)}});
  code.constants("bool", {{"rows_are_full", bool_literal(t.tiles->pitch * t.cells.cell[2] == problem.output[2])}});
}

void write_stores(Code& code, const TileProblem& problem, const Tiling& t) {
  // A small output should stay in the L2 cache for its reader.
  constexpr double kLargeOutput = 1 << 25;
  // So should a sector that a later job finishes.
  const bool leaves_seams = t.staging.channels > 0 && !t.staging.aligned && t.cells.pass[1] < t.cells.cell[1];
  const bool streams =
      problem.convolves && problem.stores_planes() && problem.output_elements() > kLargeOutput && !leaves_seams;
  // From this cost on, the arithmetic is worth spreading out between the stores. Copiers always gain by an early start.
  constexpr double kLeastPacedCost = 6;
  // Beside the results of a reduction along rows, a direct store has no register left for it.
  const bool has_room = t.staging.channels > 0 || problem.row_reductions.empty();
  const bool paces =
      t.is_persistent() && has_room && (problem.epilogue_cost >= kLeastPacedCost || t.staging.copiers > 0);
  code.heading("Stores: see staged_store.cuh.");
  code.constants("bool", {{"streams_output", bool_literal(streams)}, {"paces_stores", bool_literal(paces)}});
  code.constants("int", {{"staging_at", str(t.staging_at)},
                         {"staging_buffers", str(t.staging.buffers)},
                         {"staging_bytes", str(t.staging.buffer_bytes)},
                         {"copiers", str(t.staging.copiers)},
                         {"scratch_bytes", str(t.scratch_bytes)}});
  if (t.staging.channels == 0) return;
  code.open("struct Staging");
  code.constants("int", {{"channels", str(t.staging.channels)},
                         {"runs", str(t.staging.runs)},
                         {"row_length", str(t.staging.row_length)},
                         {"period", str(t.staging.period)},
                         {"strips", str(t.staging.strips)},
                         {"edge_strips", str(t.staging.edge_strips)}});
  code.constants("bool", {{"aligned", bool_literal(t.staging.aligned)}});
  code.close(";");
}

}  // namespace

void write_tile_settings(KernelWriter& writer, const TileProblem& problem, const Tiling& t) {
  Code& code = writer.settings;
  code.heading("Sizes.");
  // Idle workers count a little past the last tile.
  code.line("using Index = ", writer.index_type((t.tiles->count + 4096) * t.tiles->size), ";");
  write_geometry(code, problem, t);
  code.heading("Who computes what: see tile.cuh.");
  code.constants("int", {{"threads", str(t.threads())},
                         {"workers", str(t.workers)},
                         {"teams", str(t.teams())},
                         {"cluster_blocks", str(t.cluster_blocks)},
                         {"warps", str(t.warps)},
                         {"rows", str(t.rows)},
                         {"lanes", str(t.lanes)}});
  code.constants(
      "int", {{"tile_channels", str(t.tile_channels)}, {"channel_run", str(t.channel_run)}, {"slices", str(t.slices)}});
  code.constants("bool", {{"mixes_groups", bool_literal(t.mixes_groups)}});
  write_stores(code, problem, t);
}

}  // namespace upfuse::compiler
