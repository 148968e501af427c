#include "compiler/plan/plan.h"

#include <algorithm>

#include "ir/text.h"

namespace upfuse::compiler {
namespace {

std::string describe(const Plan& plan, const Buffer& buffer) {
  std::string text = str("  ", buffer.name(), " = v", buffer.node, buffer.packing ? "'s packed weights" : "", ": ",
                         name_of(buffer.dtype), " ", bracketed(buffer.shape),
                         buffer.layout == Layout::ChannelsLast ? " channels_last" : "", ", ",
                         bytes_text(static_cast<double>(buffer.bytes().hint())));
  if (buffer.borrowed_output) return str(text, ", kept in ", plan.buffers[*buffer.borrowed_output].name(), "\n");
  return str(text, buffer.role == Buffer::Temporary ? str(", at ", buffer.offset, " in the workspace") : "", "\n");
}

std::string count_text(double count) {
  if (count < 1e6) return fixed_text(count, 0);
  return count < 1e9 ? fixed_text(count / 1e6, 1) + " M" : fixed_text(count / 1e9, 3) + " G";
}

/// For a step that refused no node.
std::string why_it_ends(const Plan& plan, const Step& step) {
  if (!std::holds_alternative<Kernel>(step.work)) return "stops here: cuDNN runs the convolution alone";
  for (auto later = &step + 1; later != plan.steps.data() + plan.steps.size(); ++later) {
    if (std::find_first_of(later->buffers.begin(), later->buffers.end(), step.writes.begin(), step.writes.end()) !=
        later->buffers.end())
      return str("stops here: step ", later - plan.steps.data(), " reads the result from memory");
  }
  return "stops here: the result is an output";
}

std::string describe(const Plan& plan, const Step& step) {
  std::vector<std::string> reads;
  std::vector<std::string> writes;
  for (const BufferId id : step.buffers) {
    (std::count(step.writes.begin(), step.writes.end(), id) > 0 ? writes : reads).push_back(plan.buffers[id].name());
  }
  const auto* kernel = std::get_if<Kernel>(&step.work);
  std::string text = str(step.title(), "\n  reads ", join(reads), "; writes ", join(writes), "\n  moves ",
                         bytes_text(plan.bytes_of(step.buffers)));
  if (step.multiplies > 0) text += str(", ", count_text(step.multiplies), " multiplies");
  if (kernel != nullptr) {
    text += str("\n  ", kernel->blocks, " blocks of ", kernel->threads, " threads, ",
                bytes_text(static_cast<double>(kernel->shared_bytes)), " of shared memory");
  }
  for (const std::string& note : step.notes) text += "\n  " + note;
  if (std::none_of(step.notes.begin(), step.notes.end(),
                   [](const std::string& note) { return note.starts_with("stops "); }))
    text += "\n  " + why_it_ends(plan, step);
  return text + "\n";
}

}  // namespace

std::string Buffer::name() const {
  if (role == Constant) return str(packing ? "weights" : "constant", index);
  return str(role == Input ? "input" : role == Output ? "output" : "temporary", index);
}

Size Buffer::bytes() const { return elements(shape) * (floats_per_element * static_cast<int64_t>(size_of(dtype))); }

std::string Step::title() const {
  const auto* kernel = std::get_if<Kernel>(&work);
  return str(kernel != nullptr ? kernel->entry : "cuDNN", ": ", ops);
}

double Plan::bytes_of(const std::vector<BufferId>& ids) const {
  double total = 0;
  for (const BufferId id : ids) total += static_cast<double>(buffers[id].bytes().hint());
  return total;
}

std::string describe(const Plan& plan) {
  std::string text = str("target: ", plan.target.name(), ", ", plan.target.multiprocessors,
                         " multiprocessors\nrewrites: ", plan.rewrites.empty() ? "none" : join(plan.rewrites, "; "),
                         "\nworkspace: ", bytes_text(static_cast<double>(plan.workspace_bytes.hint())), "\nbuffers:\n");
  for (const Buffer& buffer : plan.buffers) text += describe(plan, buffer);
  for (size_t i = 0; i < plan.steps.size(); ++i) text += str("step ", i, ", ", describe(plan, plan.steps[i]));
  return text;
}

}  // namespace upfuse::compiler
