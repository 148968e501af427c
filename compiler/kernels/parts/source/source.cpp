#include "compiler/kernels/parts/source/source.h"

#include <llvm/ADT/STLExtras.h>

namespace upfuse::compiler {
namespace {

/// An expression for the Frame that holds the node's frame `d`.
std::string frame_of(KernelWriter& writer, const std::map<ir::NodeId, std::string>& maps, ir::NodeId id,
                     const std::string& d) {
  if (maps.contains(id)) return str("Frame{", maps.at(id), ", ", d, "}");
  const ir::Graph& graph = writer.problem().graph;
  const ir::Node& node = graph[id];
  writer.computed.insert(id);
  if (const auto* reindex = node.as<ir::Reindex>())
    return frame_of(writer, maps, node.operands[0],
                    str("(", reindex->map.coordinates[2].int_text(std::vector(3, d)), ")"));
  std::string text;
  Size start = 0;
  for (const ir::NodeId& piece : node.operands) {
    const std::string frame = frame_of(writer, maps, piece, start == 0 ? d : str("(", d, " - ", start.int_text(), ")"));
    start = start + graph[piece].shape[2];
    text += &piece == &node.operands.back() ? frame : str(d, " < ", start.int_text(), " ? ", frame, " : ");
  }
  return str("(", text, ")");
}

}  // namespace

argument::TensorMap map_of(const View& view) {
  const Shape strides = view.strides();
  argument::TensorMap map{
      .dtype = view.dtype, .offset = view.offset(), .sizes = {view.shape[1]}, .strides = {1}, .steps = Ints(5, 1)};
  for (size_t i = 1; i <= 3; ++i) {
    const bool exists = i + 2 <= view.shape.size();
    map.sizes.push_back(exists ? view.shape[view.shape.size() - i] : 1);
    map.strides.push_back(exists ? strides[view.shape.size() - i] : strides[0]);
  }
  map.sizes.push_back(view.shape[0]);
  map.strides.push_back(strides[0]);
  return map;
}

bool can_copy_chunks(const TileProblem& problem, int64_t units) {
  const int64_t bytes = problem.group_inputs * problem.element_bytes();
  // A chunk must not reach into the next group, whose infinities would become NaN here.
  return 8 % units == 0 && (problem.groups > 1 ? bytes % (16 * units) == 0 : units == 2 || 8 * units < bytes);
}

void CopiedPatch::write(KernelWriter& writer) const {
  const KernelProblem& problem = writer.problem();
  std::map<ir::NodeId, std::string> maps;
  for (const ir::NodeId id : problem.frame_sources()) {
    argument::TensorMap map = map_of(problem.operand(id)->view);
    map.swizzle_bytes = 16 * chunk_units;
    map.box = {map.swizzle_bytes / static_cast<int64_t>(size_of(map.dtype)), box[2] * step[2], box[1] * step[1], 1, 1};
    map.steps = {1, step[2], step[1], 1, 1};
    map.rounds_to_tf32 = map.dtype == DType::Float32;
    maps[id] = writer.copy_by(problem.operand(id)->buffer, {map}, false);
    // NVRTC 13.0 can crash on a choice between addresses that it knows to be among a kernel's arguments.
    if (problem.frame_sources().size() > 1) maps[id] = str("anchored(", maps[id], ")");
  }
  const ir::NodeId input = problem.anchor().operands[ir::Convolution::Input];
  writer.ops.open("UPFUSE_INLINE Frame input_frame(int d) const");
  if (!maps.contains(input))
    writer.ops.line("if (!within(d, ", problem.graph[input].shape[2].int_text(), ")) return {", maps.begin()->second,
                    ", -1};");
  writer.ops.close_with(frame_of(writer, maps, input, "d"));
  writer.settings.heading("Patches: see tensor_copies.cuh.");
  writer.settings.constants({{"box_pixels", volume(box)}, {"group_pitch", group_pitch}});
}

Work CopiedPatch::count(double boxes) const {
  const double pixels = boxes * real(volume(box));
  Work work;
  work[Term::SharedAccesses] = pixels * real(16 * chunk_units) / kSharedBytesPerCycle;
  // The copy engine takes as long for a short row as for one of 64 bytes.
  work[Term::Level2Bytes] = pixels * real(std::max<int64_t>(16 * chunk_units, 64));
  return work;
}

void write_chunks(Code& code, int64_t chunks, int64_t chunk_units, const std::vector<Segment>& segments) {
  code.constants({{"chunks", chunks}, {"chunk_units", chunk_units}});
  std::vector<std::string> entries;
  llvm::transform(segments, std::back_inserter(entries),
                  [](const Segment& one) { return str("{", one.first, ", ", braced(one.offset), "}"); });
  code.table("static constexpr Segment segments", entries);
}

}  // namespace upfuse::compiler
