#include "compiler/emit/tile_settings.h"

namespace upfuse::compiler {
namespace {

const char* word(bool flag) { return flag ? "true" : "false"; }

std::string braced_sizes(const Extents& sizes) {
  return braced(std::array{int_text(sizes[0]), int_text(sizes[1]), int_text(sizes[2])});
}

void write_table(Code& code, const std::string& declaration, const std::vector<std::string>& entries) {
  constexpr size_t kPerLine = 5;
  if (entries.size() <= kPerLine) {
    code.line(declaration, "[] = ", braced(entries), ";");
    return;
  }
  code.open(declaration, "[] =");
  for (size_t i = 0; i < entries.size(); i += kPerLine) {
    code.line(join(std::span(entries).subspan(i, std::min(kPerLine, entries.size() - i))), ",");
  }
  code.close(";");
}

void write_geometry(KernelWriter& w, const TileProblem& problem, const TileSchedule& s) {
  const Cells& cells = s.cells;
  const Tiles& tiles = *s.tiles;
  Code& code = w.code();
  // A small output should stay in the L2 cache for its reader.
  constexpr double kLargeOutput = 1 << 25;
  const bool streams = problem.convolves && problem.stores_planes() && problem.output_elements() > kLargeOutput;
  code.line("// Geometry: see tile.cuh.");
  // Idle workers count a little past the last tile.
  code.line("using Index = ", w.builder().index_type((tiles.count + 4096) * tiles.size), ";");
  w.constants("int", {{"groups", str(problem.groups)},
                      {"group_inputs", str(problem.group_inputs)},
                      {"group_outputs", str(problem.group_outputs)}});
  w.constants("Int3", {{"cell", braced(cells.cell)},
                       {"origin", braced(cells.origin)},
                       {"step", braced(cells.step)},
                       {"pass", braced(cells.pass)}});
  w.size_function("int", "batch", int_text(problem.batch));
  w.size_function("Int3", "input_size", braced_sizes(problem.input));
  w.size_function("Int3", "output_size", braced_sizes(problem.output));
  w.size_function("Int3", "cells", braced_sizes(cells.count));
  w.size_function("Index", "pitch", tiles.pitch.text());
  w.size_function("Index", "plane_cells", tiles.plane_cells.text());
  w.size_function("Index", "tiles", tiles.count.text());
  code.line();
  code.line("// Schedule.");
  w.constants("int", {{"threads", str(s.threads())},
                      {"workers", str(s.workers)},
                      {"warps", str(s.warps)},
                      {"rows", str(s.rows)},
                      {"lanes", str(s.lanes)}});
  w.constants(
      "int", {{"tile_channels", str(s.tile_channels)}, {"channel_run", str(s.channel_run)}, {"slices", str(s.slices)}});
  w.constants("bool", {{"spans_planes", word(tiles.span_planes)},
                       {"pads_samples", word(tiles.span_planes && problem.separates_samples)},
                       {"within_rows", word(tiles.mode == RowMode::Whole)},
                       {"mixes_groups", word(s.mixes_groups)},
                       {"streams_output", word(streams)}});
  w.constants("int", {{"staging_at", str(s.staging_at)},
                      {"staging_buffers", str(s.staging.buffers)},
                      {"staging_bytes", str(s.staging.buffer_bytes)},
                      {"copiers", str(s.staging.copiers)}});
  w.constants("int", {{"zero_at", str(kZeroAt)},
                      {"scratch_at", str(s.staging_at + s.workers * s.staging.bytes())},
                      {"scratch_bytes", str(s.scratch_bytes)}});
  if (!problem.row_reductions.empty()) {
    w.constants("int", {{"row_strips", str(tiles.pitch.hint() / 16)}});
    w.constants("bool", {{"rows_are_full", word(tiles.pitch * cells.cell[2] == problem.output[2])}});
  }
  if (s.staging.channels == 0) return;
  code.open("struct Staging");
  w.constants("int", {{"channels", str(s.staging.channels)},
                      {"runs", str(s.staging.runs)},
                      {"row_length", str(s.staging.row_length)},
                      {"period", str(s.staging.period)}});
  w.constants("int", {{"strips", str(s.staging.strips)}, {"edge_strips", str(s.staging.edge_strips)}});
  w.constants("bool", {{"aligned", word(s.staging.aligned)}, {"paced", word(paces_stores(problem, s))}});
  code.close(";");
}

void write_taps(KernelWriter& w, const TileProblem& problem, const TileSchedule& s) {
  const auto each = [&](int64_t ir::ConvAxis::*field) {
    return braced(Triple{problem.axes[0].*field, problem.axes[1].*field, problem.axes[2].*field});
  };
  w.code().line();
  w.code().line("// Taps: see fma_kernel.cuh.");
  w.constants("Int3", {{"kernel", each(&ir::ConvAxis::kernel)},
                       {"dilation", each(&ir::ConvAxis::dilation)},
                       {"shift", each(&ir::ConvAxis::shift)}});
  w.constants("Int3", {{"up", each(&ir::ConvAxis::up)}, {"down", each(&ir::ConvAxis::down)}});
  w.constants("Int3", {{"first_offset", braced(s.cells.first_offset)}, {"last_offset", braced(s.cells.last_offset)}});
  w.constants("bool", {{"unrolls", word(unrolls_taps(problem, s))}});
}

/// The patch rows of the two halves of an instruction's inputs. The lower comes first in the instruction.
std::pair<int64_t, int64_t> rows_of(const Product& product, const TileSchedule& s) {
  const int64_t row = s.tiles->patch_row(product.offset);
  return {row, product.second_offset ? s.tiles->patch_row(*product.second_offset) : row + s.feeding.patch_pitch};
}

/// For each product of the pass that has weights of its own, the taps of its slots; twice over if they may be paired.
std::vector<Ints> taps_of_products(const TileSchedule& s, size_t pass) {
  const PassTable& table = *s.passes;
  std::vector<Ints> products;
  int64_t first = 0;
  for (const Product& product : table.routines[table.routine_of_pass[pass]]) {
    if (product.shares_weights) continue;
    Ints& taps = products.emplace_back();
    const auto add = [&](const Ints& all, Ints::iterator place) {
      taps.insert(place, all.begin() + first, all.begin() + first + product.slots);
    };
    add(table.taps[pass], taps.end());
    const auto [row, second_row] = rows_of(product, s);
    if (!table.second_taps.empty()) add(table.second_taps[pass], second_row < row ? taps.begin() : taps.end());
    first += product.slots;
  }
  return products;
}

void write_products(KernelWriter& w, const TileSchedule& s) {
  const int64_t slot_bytes = s.tile_channels * s.feeding.chunk_units * 16;
  std::vector<std::string> products;
  std::vector<std::string> stages;
  std::vector<std::string> routines;
  for (const std::vector<Product>& routine : s.passes->routines) {
    const size_t first_stage = stages.size();
    size_t next = 0;
    for (const size_t end : stage_ends(routine, s.feeding.stage_slots)) {
      const size_t first_product = products.size();
      int64_t bytes = 0;
      for (; next < end; ++next) {
        const Product& product = routine[next];
        bytes += product.weight_slots() * slot_bytes;
        const auto [row, second_row] = rows_of(product, s);
        products.push_back(braced(Ints{std::min(row, second_row), std::abs(second_row - row), product.first_slot,
                                       product.slots, bytes - product.slots * slot_bytes}));
      }
      stages.push_back(str("{", first_product, ", ", products.size(), ", ", bytes, "}"));
    }
    routines.push_back(str("{", first_stage, ", ", stages.size(), "}"));
  }
  std::vector<std::string> passes;
  int64_t bytes = 0;
  for (size_t pass = 0; pass < s.passes->taps.size(); ++pass) {
    passes.push_back(str("{", s.passes->routine_of_pass[pass], ", ", bytes, "}"));
    bytes += std::ssize(s.passes->taps[pass]) * s.feeding.chunks * slot_bytes;
  }

  Code& code = w.code();
  write_table(code, "static constexpr Product products", products);
  write_table(code, "static constexpr Stage stages", stages);
  write_table(code, "static constexpr Routine routines", routines);
  w.constants("i64", {{"channel_tile_bytes", str(bytes)}});
  Code outside(0);
  write_table(outside, "__constant__ const Pass kPasses", passes);
  w.preamble += outside.text() + "\n";
  code.line("static UPFUSE_INLINE Pass pass_at(int pass) { return kPasses[pass]; }");
  code.open("static UPFUSE_INLINE int slot_of(int phase)");
  code.line("constexpr int slots[] = ", braced(s.passes->slot_of_phase), ";");
  code.line("return slots[phase];");
  code.close();
}

void write_feeding(KernelWriter& w, const TileProblem& problem, const TileSchedule& s) {
  const Feeding& f = s.feeding;
  Code& code = w.code();
  code.line();
  code.line("// Operands: see feeders.cuh.");
  code.line("using Operand = ", device_type(problem.dtype), ";");
  w.constants("int", {{"chunk_units", str(f.chunk_units)},
                      {"patch_rows", str(s.tiles->patch_rows)},
                      {"patch_pitch", str(f.patch_pitch)},
                      {"patch_slots", str(f.patch_slots)},
                      {"patches_at", str(f.patches_at)}});
  w.constants(
      "int",
      {{"weight_slots", str(f.weight_slots)}, {"stage_bytes", str(f.stage_bytes)}, {"weights_at", str(f.weights_at)}});
  w.constants("int", {{"loader_warps", str(f.loader_warps)},
                      {"load_chunks", str(f.load_chunks)},
                      {"load_batch", str(f.load_batch)},
                      {"channel_vector", str(problem.channel_vector())},
                      {"pixel_vector", str(s.tiles->pixel_vector)}});
  w.constants("int",
              {{"resident_barrier_at", str(kResidentBarrierAt)}, {"staging_barriers_at", str(kStagingBarriersAt)}});
  w.constants("int", {{"worker_registers", str(f.worker_registers)}, {"feeder_registers", str(f.feeder_registers)}});
  w.constants("bool", {{"uses_wgmma", word(s.engine == Engine::Wgmma)},
                       {"loads_along_channels", word(problem.input_vector() > 1)},
                       {"keeps_patch", word(f.keeps_patch)},
                       {"adds_bias_last", word(s.engine == Engine::Wgmma && s.spare_registers() >= s.columns() + 24)},
                       {"bulk_weights", word(f.weights == Feeding::Bulk)}});
  std::vector<std::string> segments;
  for (const Tiles::Segment& segment : s.tiles->segments)
    segments.push_back(str("{", segment.first, ", ", braced(segment.offset), "}"));
  write_table(code, "static constexpr Segment segments", segments);
  write_products(w, s);
}

}  // namespace

void write_tile_settings(KernelWriter& writer, const TileProblem& problem, const TileSchedule& schedule) {
  write_geometry(writer, problem, schedule);
  if (schedule.engine == Engine::Fma) write_taps(writer, problem, schedule);
  if (schedule.uses_tensor_cores()) write_feeding(writer, problem, schedule);
}

BufferId add_packed_weights(PlanBuilder& builder, ir::NodeId conv, const TileProblem& problem, const TileSchedule& s) {
  Packing packing{Packing::Fma, s.channel_tiles, s.tile_channels, s.lanes, s.channel_run, s.mixes_groups};
  int64_t per_channel = problem.group_inputs * problem.axes[0].kernel * problem.axes[1].kernel * problem.axes[2].kernel;
  if (s.uses_tensor_cores()) {
    packing.kind = Packing::TensorCore;
    packing.chunks = s.feeding.chunks;
    packing.chunk_units = s.passes->second_taps.empty() ? s.feeding.chunk_units : 1;
    for (size_t pass = 0; pass < s.passes->taps.size(); ++pass) packing.taps.push_back(taps_of_products(s, pass));
    per_channel = s.passes->weight_slots * packing.chunks * s.feeding.chunk_units * 16 /
                  static_cast<int64_t>(size_of(problem.dtype));
  }
  return builder.add({Buffer::Constant,
                      0,
                      conv,
                      {s.channel_tiles * s.tile_channels * per_channel},
                      s.uses_tensor_cores() ? problem.dtype : DType::Float32,
                      Layout::Contiguous,
                      packing});
}

}  // namespace upfuse::compiler
