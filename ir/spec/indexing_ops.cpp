#include <algorithm>

#include "ir/spec/limits.h"
#include "ir/spec/op_readers.h"
#include "ir/text.h"

namespace upfuse::ir {
namespace {

int64_t slice_bound(const std::optional<Item>& given, int64_t fallback) {
  if (!given) return fallback;
  // Exporters write "to the end" as the largest integer.
  const double clipped = std::clamp<double>(given->number(), -kMaxAxis, kMaxAxis);
  return std::abs(clipped) == kMaxAxis ? static_cast<int64_t>(clipped) : given->integer(-kMaxAxis, kMaxAxis);
}

}  // namespace

ReadOp read_slice(const OpContext& op) {
  const int axis = op.axis(op.arguments.require("dim"));
  const Size& size = op.input[axis];
  const int64_t start = slice_bound(op.arguments.find("start"), 0);
  const int64_t end = slice_bound(op.arguments.find("end"), kMaxAxis);
  // Clipping that matters only to an empty slice is left out, which keeps formulas of the dims short.
  ShiftOp slice{Shape(op.rank())};
  slice.offsets[axis] = start == -kMaxAxis ? 0 : start < 0 ? size - min(-start, size) : start;
  Shape shape = op.input;
  shape[axis] = (end == kMaxAxis ? size : end < 0 ? size + end : min(end, size)) - slice.offsets[axis];
  op.require_not_empty(shape[axis], axis, op.arguments.find("end") ? "end" : "start");
  return {slice, shape};
}

ReadOp read_pad(const OpContext& op) {
  const Item amounts = op.arguments.require("pad");
  const std::vector<Item> entries = amounts.list();
  if (entries.size() % 2 != 0 || std::ssize(entries) > int64_t{2} * op.rank()) {
    amounts.fail(str("pad needs two entries an axis, from the last axis on, and the input has ", op.rank(), " axes"));
  }
  ShiftOp pad{Shape(op.rank())};
  if (const auto mode = op.arguments.find("mode")) {
    pad.boundary = static_cast<Boundary>(mode->choice({"constant", "reflect", "replicate"}));
  }
  pad.fill = static_cast<float>(op.arguments.number("value", 0));
  if (pad.fill != 0 && pad.boundary != Boundary::Constant) {
    op.arguments.place_of("value").fail("value needs mode 'constant'");
  }
  Shape shape = op.input;
  for (size_t i = 0; i < entries.size(); i += 2) {
    const int axis = op.rank() - 1 - static_cast<int>(i / 2);
    const int64_t before = entries[i].integer(-kMaxAxis, kMaxAxis);
    const int64_t after = entries[i + 1].integer(-kMaxAxis, kMaxAxis);
    if (pad.boundary == Boundary::Reflect) {
      op.scope.require(op.input[axis] - 1 - std::max(before, after), amounts,
                       str("reflect padding must be smaller than axis ", axis, " of the input"));
    }
    pad.offsets[axis] = -before;
    pad.only_crops &= before <= 0 && after <= 0;
    shape[axis] = shape[axis] + (before + after);
    op.require_not_empty(shape[axis], axis, "pad");
  }
  return {pad, shape};
}

ReadOp read_cat(const OpContext& op) {
  const Item inputs = op.arguments.require("inputs");
  const std::vector<Item> names = inputs.list();
  if (names.empty()) inputs.fail("cat needs at least one input");
  const std::vector<Value>& values = op.scope.spec().values;
  OpContext first = op;
  first.input = values[op.scope.lookup(names[0])].shape;
  const std::optional<Item> dim = op.arguments.find("dim");
  if (!dim) first.require_rank(2, kMaxRank);
  CatOp cat{{}, dim ? first.axis(*dim) : 1};
  Shape shape = first.input;
  shape[cat.axis] = 0;
  for (const Item& name : names) {
    cat.inputs.push_back(op.scope.lookup(name));
    const Shape& piece = values[cat.inputs.back()].shape;
    const std::string complaint =
        str("cat ", quote(op.name), " cannot join ", quote(name.text()), " to ", quote(names[0].text()));
    const auto refuse = [&] {
      name.fail(str(complaint, ": ", bracketed(hints(piece)), " and ", bracketed(hints(first.input)),
                    " may differ only along dim ", cat.axis));
    };
    if (piece.size() != shape.size()) refuse();
    for (int axis = 0; axis < first.rank(); ++axis) {
      if (axis == cat.axis) continue;
      if (piece[axis].hint() != shape[axis].hint()) refuse();
      op.require_equal(piece[axis], shape[axis], name, complaint);
    }
    shape[cat.axis] = shape[cat.axis] + piece[cat.axis];
  }
  return {cat, shape};
}

}  // namespace upfuse::ir
