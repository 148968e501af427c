#include "compiler/plan/printing.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/Locale.h>

#include <set>

#include "ir/text.h"

namespace upfuse::compiler {
namespace {

std::string count_text(double count) {
  if (count < 1e6) return fixed_text(count, 0);
  return count < 1e9 ? fixed_text(count / 1e6, 1) + " M" : fixed_text(count / 1e9, 3) + " G";
}

std::string size_text(const Size& bytes) { return bytes_text(static_cast<double>(bytes.hint())); }

template <class Range>
std::string abridged(const Range& items, size_t most) {
  return items.size() <= most ? join(items) : str(join(std::span(items).first(most - 1)), ", ..., ", items.back());
}

/// `sides` has an 'l' or an 'r' for each column.
std::string tabulate(const std::vector<std::vector<std::string>>& rows, std::string_view sides) {
  const auto width_of = [](const std::string& cell) { return std::max(0, llvm::sys::locale::columnWidth(cell)); };
  std::vector<int> widths(sides.size());
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      line += str(i > 0 ? "  " : "", sides[i] == 'l' ? row[i] + padding : padding + row[i]);
    }
    text += str(llvm::StringRef(line).rtrim(), "\n");
  }
  return text;
}

std::string table_of_steps(const Plan& plan) {
  const double seconds = plan.seconds();
  std::vector<std::vector<std::string>> rows{{"step", "layers", "kernel", "result", "est. ms", "share"}};
  for (const Step& step : plan.steps) {
    rows.push_back({str(rows.size() - 1), layers_of(plan, step), plan.name_of(step), bracketed(hints(step.shape)),
                    fixed_text(step.seconds * 1e3, 4), fixed_text(100 * step.seconds / seconds, 1) + "%"});
    if (step.runs_if.hint() >= 0) continue;
    rows.back().resize(3);
    rows.back().push_back("at other sizes");
  }
  rows.push_back({"all", "", "", "", fixed_text(seconds * 1e3, 4)});
  return tabulate(rows, "rlllrr");
}

std::string names_of(const Plan& plan, const std::vector<BufferId>& ids) {
  std::vector<std::string> names;
  names.reserve(ids.size());
  for (const BufferId id : ids) names.push_back(plan.buffers[id].name(id));
  return join(names);
}

/// What the step reads and writes, and why it does no more.
std::string describe_step(const Plan& plan, size_t index) {
  const Step& step = plan.steps[index];
  std::vector<BufferId> reads = step.buffers;
  std::erase_if(reads, [&](BufferId id) { return llvm::is_contained(step.writes, id); });
  std::string text =
      str("  step ", index, " reads ", names_of(plan, reads), "; writes ", names_of(plan, step.writes), "\n");
  if (step.runs_if != 0) {
    const KernelProblem& problem = plan.partition->parts[step.part].task.problem;
    text += str("    runs only at some sizes; its schedule is for ", bracketed(hints(problem.anchor().shape)), "\n");
  }
  if (step.launch() == nullptr) return text + "    stops here: cuDNN runs the convolution alone\n";
  if (index + 1 < plan.steps.size() && plan.steps[index + 1].part == step.part)
    return str(text, "    stops here: step ", index + 1, " reads the result from memory\n");
  const std::vector<std::string>& refusals = plan.partition->parts[step.part].refusals;
  for (const std::string& refusal : refusals) text += str("    ", refusal, "\n");
  if (!refusals.empty()) return text;
  const bool is_read =
      llvm::any_of(step.writes, [&](BufferId id) { return plan.buffers[id].role == Buffer::Temporary; });
  return str(text,
             "    stops here: ", is_read ? "a later step reads the result from memory" : "the result is an output",
             "\n");
}

std::string describe_kernel(const Plan& plan, const std::vector<size_t>& steps, std::span<const std::string> remarks) {
  const Step& step = plan.steps[steps[0]];
  std::string text = str("\n", plan.name_of(step), ": ", step.ops, "\n  moves ", size_text(step.bytes),
                         step.multiplies > 0 ? str(", ", count_text(step.multiplies), " multiplies") : "", "\n");
  if (const Launch* launch = step.launch()) {
    text += str("  ", launch->blocks, " blocks of ", launch->threads, " threads, ", size_text(launch->shared_bytes),
                " of shared memory\n");
    if (!remarks.empty()) text += str("  ", remarks[launch->kernel], "\n");
  }
  text += str("  schedule: ", step.schedule, "\n");
  for (const std::string& note : step.notes) text += str("  ", note, "\n");
  for (const size_t index : steps) text += describe_step(plan, index);
  return text;
}

/// The steps of each distinct kernel, in the order of their first use.
std::vector<std::vector<size_t>> steps_by_kernel(const Plan& plan) {
  std::vector<std::vector<size_t>> kernels;
  std::map<int, size_t> places;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Launch* launch = plan.steps[i].launch();
    const size_t place =
        launch != nullptr ? places.try_emplace(launch->kernel, kernels.size()).first->second : kernels.size();
    (place < kernels.size() ? kernels[place] : kernels.emplace_back()).push_back(i);
  }
  return kernels;
}

std::string describe_buffers(const Plan& plan) {
  std::set<BufferId> used;
  for (const Step& step : plan.steps) used.insert(step.buffers.begin(), step.buffers.end());
  std::string text;
  for (const BufferId id : used) {
    const Buffer& buffer = plan.buffers[id];
    text += str("  ", buffer.name(id), ": ", plan.partition->filters.contains(id) ? "packed weights, " : "",
                buffer.view().text(), ", ", size_text(buffer.bytes()));
    if (buffer.role == Buffer::Temporary)
      text += buffer.borrowed_output ? ", kept in " + names_of(plan, {*buffer.borrowed_output})
                                     : str(", at ", buffer.offset, " in the workspace");
    text += "\n";
  }
  return text;
}

}  // namespace

std::string layers_of(const Plan& plan, const Step& step) {
  return abridged(plan.partition->parts[step.part].layers, 5);
}

std::string describe(const Plan& plan, std::span<const std::string> remarks) {
  std::string text =
      str(table_of_steps(plan), "\ntarget: ", plan.target.name(), ", ", plan.target.multiprocessors,
          " multiprocessors\nrewrites: ", plan.rewrites.empty() ? "none" : join(plan.rewrites, "; "),
          "\nworkspace: ", size_text(plan.workspace_bytes), "\nconstants: ", size_text(plan.constant_bytes), "\n");
  for (const std::vector<size_t>& steps : steps_by_kernel(plan)) text += describe_kernel(plan, steps, remarks);
  return str(text, "\nbuffers:\n", describe_buffers(plan));
}

}  // namespace upfuse::compiler
