#include "compiler/emit/emitters.h"
#include "compiler/emit/expression.h"
#include "ir/storage.h"

namespace upfuse::compiler {
namespace {

constexpr int64_t kThreads = 256;

/// The buffers that are read only at the element being written, and are laid out like the target.
std::vector<BufferId> read_in_place(const PlanBuilder& builder, const Expression& expression, const Buffer& target,
                                    const Place& place) {
  std::map<BufferId, bool> in_place;
  for (const Expression::Load& load : expression.loads()) {
    const Buffer& source = builder.buffer(load.buffer);
    const bool same = source.shape == target.shape && source.dtype == target.dtype && source.layout == target.layout &&
                      load.place == place;
    in_place.try_emplace(load.buffer, true).first->second &= same;
  }
  std::vector<BufferId> ids;
  for (const auto& [id, allowed] : in_place) {
    if (allowed) ids.push_back(id);
  }
  return ids;
}

}  // namespace

void emit_map(PlanBuilder& builder, const Destination& target) {
  const Buffer whole = builder.buffer(target.buffer);
  Buffer buffer = whole;
  buffer.node = target.node;
  buffer.shape = builder.graph()[target.node].shape;
  const bool is_part = buffer.shape != whole.shape;
  // A part of a concatenation lies in runs, one for each sample or pixel.
  const Size channel_stride = is_part ? strides_of(whole.shape, whole.layout)[1] : 0;
  const Size run = is_part ? buffer.shape[1] * channel_stride : 0;
  const Size gap = is_part ? whole.shape[1] * channel_stride - run : 0;
  const Size start = target.first_channel * channel_stride;
  const Size count = elements(buffer.shape);
  const double cost = builder.sources_of({buffer.node}).cost;
  Span span{{}, "first", "lane", 16 / static_cast<int64_t>(size_of(buffer.dtype))};
  for (const Size& size : {count, run, gap, start}) {
    while (!size.is_multiple_of(span.vector)) span.vector /= 2;
  }
  // Enough loads in flight to fill the memory system, unless that would leave multiprocessors idle.
  int64_t repeats = cost > 100 ? 1 : std::max<int64_t>(2, 8 / span.vector);
  if (count.hint() < repeats * span.vector * kThreads * builder.plan().target.multiprocessors * 4) repeats = 1;

  KernelWriter writer(builder);
  Code& code = writer.code();
  code.line("using Index = ", builder.index_type(count), ";");
  writer.constants("int", {{"threads", str(kThreads)}, {"vector", str(span.vector)}, {"repeats", str(repeats)}});
  writer.size_function("Index", "elements", count.text());
  code.line("UPFUSE_INLINE i64 offset(Index first) const { return first",
            is_part ? str(" + first / Index(", run.text(), ") * i64(", gap.text(), ") + ", start) : "", "; }");
  code.line();
  code.open("UPFUSE_INLINE void run() const");
  code.open("map_elements(*this, ", writer.write(target.buffer), ", [&](Index first, int lane)");
  std::vector<Loop> loops;
  for (const int axis : memory_order(static_cast<int>(buffer.shape.size()), buffer.layout)) {
    if (buffer.shape[axis] != 1) loops.push_back({axis, buffer.shape[axis]});
  }
  Place place(buffer.shape.size(), "0");
  decode_index(code, loops, span, "x", place);
  const Shape strides = strides_of(buffer.shape, buffer.layout);
  for (const Loop& loop : loops) span.terms.emplace_back(place[loop.axis], strides[loop.axis]);
  std::vector<Span> spans{span};
  if (!loops.empty() && span.vector > 1 && loops.back().size.is_multiple_of(span.vector)) {
    // For operands that share only the fastest axis.
    spans.push_back({{span.terms.back()}, str("first % Index(", loops.back().size.text(), ")"), "lane", span.vector});
  }
  Expression expression(writer, spans);
  const std::string value = expression.value(buffer.node, place);
  code.line("return ", value, ";");
  code.close(");");
  code.close();

  std::vector<ir::NodeId> nodes(expression.computed().begin(), expression.computed().end());
  if (nodes.empty()) nodes.push_back(buffer.node);
  Step& step = writer.finish({"map", {"map_kernel.cuh"}, "k.run();"},
                             {"", "", ceil_div(count, kThreads * span.vector * repeats), kThreads}, nodes);
  if (!is_part) step.overwritable = read_in_place(builder, expression, buffer, place);
}

}  // namespace upfuse::compiler
