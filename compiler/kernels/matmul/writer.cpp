#include "compiler/codegen/expression.h"
#include "compiler/kernels/matmul/schedule.h"

namespace upfuse::compiler {
namespace {

using ir::MatMul;

/// In a tensor of this shape, which may broadcast along the batch.
Place place_in(const Shape& shape, const char* row, const char* column) {
  Place place{"batch.d", "batch.h", "batch.w", row, column};
  place.erase(place.begin(), place.end() - std::ssize(shape));
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    if (shape[axis] == 1) place[axis] = std::string(1, '0');
  }
  return place;
}

/// Writes `corner`, and returns the name of the tensor map.
std::string copy_operand(KernelWriter& writer, const MatrixOperand& operand, int64_t lines, int64_t line_elements) {
  constexpr size_t kMapAxes = 5;
  const MatMul& matmul = *writer.problem().anchor().as<MatMul>();
  argument::TensorMap map{.dtype = matmul.operand_type,
                          .offset = operand.view->offset,
                          .box = {line_elements, lines, 1, 1, 1},
                          .steps = Ints(kMapAxes, 1),
                          .swizzle_bytes = MatMulSchedule::kLineBytes,
                          .rounds_to_tf32 = matmul.operand_type == DType::Float32 && matmul.allows_tensor_cores};
  std::vector axes{operand.unit_axis, operand.line_axis};
  for (int axis = static_cast<int>(operand.shape.size()) - 2; axis-- > 0;) axes.push_back(axis);
  Place corner{"first", "line"};
  for (const int axis : axes) {
    const bool is_single = axis != operand.unit_axis && operand.shape[axis] == 1;
    map.sizes.push_back(operand.shape[axis]);
    map.strides.push_back(is_single ? line_elements : operand.view->strides[axis]);
    if (corner.size() < map.sizes.size()) corner.push_back(place_in(operand.shape, "", "")[axis]);
  }
  map.sizes.resize(kMapAxes, 1);
  map.strides.resize(kMapAxes, line_elements);
  writer.ops.line("static UPFUSE_INLINE BoxCorner corner(Int3 batch, int line, int first) { return ", braced(corner),
                  "; }");
  return writer.copy_by(operand.view->buffer, {map}, false);
}

void write_element(KernelWriter& writer, const MatrixOperand& operand, const char* name, int64_t vector) {
  Code& ops = writer.ops;
  Place place =
      operand.is_transposed ? place_in(operand.shape, "along", "line") : place_in(operand.shape, "line", "along");
  if (operand.view) {
    place[operand.unit_axis] = "first";
    std::string address = str(writer.read(operand.view->buffer), " + i64(", operand.view->offset, ")");
    for (size_t axis = 0; axis < place.size(); ++axis)
      address += str(" + ", place[axis], " * i64(", operand.view->strides[axis], ")");
    ops.open("UPFUSE_INLINE auto address(", name, ", Int3 batch, int line, int first) const");
    ops.close_with(address);
  }
  ops.open("UPFUSE_INLINE float element(", name, ", Int3 batch, int line, int first, int lane) const");
  if (operand.view) return ops.close_with(str("load<", vector, ">(address(", name, "(), batch, line, first), lane)"));
  ops.line("[[maybe_unused]] const int along = first + lane;");
  ops.close_with(Expression(writer, {{{{"along", 1}}, "first", "lane", vector}}).value(operand.node, place));
}

void write_operand(KernelWriter& writer, const MatMulSchedule& s, size_t index) {
  const MatrixOperand& operand = s.operands[index];
  const char* const name = std::array{"Left", "Right", "Values"}[index];
  const int64_t outer = std::array{s.rows(), s.keys, s.columns}[index], depth = index == 2 ? s.value_depth : s.depth();
  const int64_t vector = 16 / s.element_bytes;
  const bool has_whole_units = operand.shape[operand.unit_axis].is_multiple_of(vector);
  // A float32 has to be rounded on its way.
  const bool is_async = s.engine == Engine::Mma && operand.view && has_whole_units && s.element_bytes == 2;
  Code& ops = writer.ops;
  ops.open("struct ", name);
  ops.constants({{"OperandTile", "tile",
                  record({{"outer", outer},
                          {"depth", depth},
                          {"is_transposed", operand.is_transposed},
                          {"is_gathered", operand.is_gathered},
                          {"has_whole_units", has_whole_units},
                          {"is_async", is_async}})}});
  std::vector<std::string> dims;
  for (size_t dim = 0; dim < writer.problem().dim_hints.size(); ++dim) dims.push_back(str("k.dim", dim));
  for (const auto& [size, axis] : {std::pair("outer", -2), std::pair("depth", -1)})
    ops.line("static UPFUSE_INLINE int ", size, "(const Kernel& k) { return int(", operand.shape.end()[axis].text(dims),
             "); }");
  if (s.copies_tensors) {
    const std::string maps = copy_operand(writer, operand, operand.is_transposed ? depth : outer, s.depth());
    ops.line("static UPFUSE_INLINE const TensorMap& map(const Kernel& k) { return k.", maps, "[0]; }");
  }
  ops.close(";");
  if (!s.copies_tensors) write_element(writer, operand, name, has_whole_units ? vector : 1);
}

}  // namespace

KernelCode MatMulSchedule::write(const KernelProblem& problem, const Target& target, const Solve& /*solve*/) const {
  const ir::Node& node = problem.anchor();
  const MatMul& matmul = *node.as<MatMul>();
  const View& result = problem.results[0];
  KernelCode code = KernelCode::for_problem(problem);
  KernelWriter writer(problem, target, code);
  writer.computed.insert(problem.group.anchor);
  for (size_t index = 0; index < operands.size(); ++index) write_operand(writer, *this, index);

  Code& ops = writer.ops;
  const Place place = place_in(node.shape, "row", "column");
  const ir::NodeId addend = node.operands[MatMul::Addend];
  ops.open("UPFUSE_INLINE float score(float sum, Int3 batch, int row, int column) const");
  ops.close_with(str("sum * ", float_literal(matmul.scale),
                     problem.graph.constant_value(addend) == 0.0F
                         ? ""
                         : str(" + (", Expression(writer, {}).broadcast_value(addend, place), ")")));
  ops.open("UPFUSE_INLINE ", device_type(result.dtype), "* result(Int3 batch, int row, int column) const");
  ops.close_with(str(writer.write(problem.buffer_of_result(0)), " + ", Expression::offset(result, place)));

  std::vector<std::string> batch(MatMul::kMostBatchAxes + 2 - node.rank(), "1");
  for (int axis = 0; axis < node.rank() - 2; ++axis) batch.push_back(node.shape[axis].int_text());
  const bool stores_pairs = result.has_order(Layout::Contiguous) && result.shape.back().is_multiple_of(2) &&
                            result.whole.back().is_multiple_of(2) && result.offset().is_multiple_of(2);
  Code& settings = writer.settings;
  settings.heading("Who computes what: see matmul_kernel.cuh.");
  settings.line("using Operand = ", device_type(matmul.operand_type), ";");
  settings.size_function("Int3", "batch", braced(batch));
  settings.size_function("int", "rows", node.shape.end()[-2].text());
  settings.size_function("int", "columns", node.shape.back().text());
  settings.constants({{"tile_columns", columns},
                      {"stored_together", stores_pairs ? 2 : 1},
                      {"units_in_flight", consumer_registers > 0 ? 4 : 8},
                      {"attends", attends()},
                      {"is_causal", matmul.is_causal},
                      {"keeps_left", keeps_left},
                      {"uses_tensor_cores", matmul.allows_tensor_cores},
                      {"copies_tensors", copies_tensors},
                      {"streams_weights", true},
                      {"bulk_weights", copies_tensors}});
  const Launch launch = write_pipeline(settings, memory(), blocks(node.shape));
  std::vector<std::string> headers{"matmul_kernel.cuh"};
  if (uses_wgmma) headers.emplace_back("wgmma_shapes.cuh");
  const char* const multiplier = uses_wgmma ? "Wgmma" : engine == Engine::Mma ? "Mma" : "Fma";
  writer.finish({headers, str("run_matmul_kernel<MultiplyBy", multiplier, ">(k);"), 1, "_tiles"}, launch);
  return code;
}

}  // namespace upfuse::compiler
