#include "upfuse/program.h"

#include "compiler/nvrtc.h"
#include "compiler/plan/drawing.h"
#include "ir/parallel.h"
#include "ir/text.h"
#include "runtime/api/internals.h"
#include "runtime/cache/kernel_cache.h"
#include "runtime/tuner.h"

namespace upfuse {
namespace {

std::vector<SourceFile> files_of(const compiler::Plan& plan, const char* extension,
                                 const std::function<std::string(size_t step, const compiler::Kernel&)>& contents) {
  std::vector<SourceFile> files;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    if (const auto* kernel = std::get_if<compiler::Kernel>(&plan.steps[i].work)) {
      files.push_back({str("step", i, "_", kernel->entry, extension), contents(i, *kernel)});
    }
  }
  return files;
}

}  // namespace

Program::Program(const Spec& spec, const Options& options, const std::string& architecture)
    : plan_(std::make_shared<const compiler::Plan>(
          make_plan(internals(spec), compiler::Target::named(architecture), runtime::plan_options(options)))) {}

std::string Program::ir() const { return describe(plan_->graph); }
std::string Program::plan() const { return describe(*plan_); }
std::string Program::dot() const { return draw(*plan_); }

std::string Program::explain() const {
  compiler::Plan plan = *plan_;
  parallel_for(std::ssize(plan.steps), 1, [&](int64_t begin, int64_t end) {
    for (compiler::Step& step : std::span(plan.steps).subspan(begin, end - begin)) {
      if (const auto* kernel = std::get_if<compiler::Kernel>(&step.work))
        step.notes.insert(step.notes.begin(), runtime::registers_of(kernel->source, plan.target));
    }
  });
  return describe(plan);
}

std::vector<SourceFile> Program::sources() const {
  std::vector<SourceFile> files =
      files_of(*plan_, ".cu", [](size_t, const compiler::Kernel& kernel) { return kernel.source; });
  // -arch would also ask for PTX of the plain architecture, which lacks wgmma.
  const std::string number = plan_->target.name().substr(3);
  for (SourceFile& file : files) {
    file.text.insert(file.text.find('\n') + 1, str("// Compile with: nvcc -std=c++20 -gencode arch=compute_", number,
                                                   ",code=sm_", number, " -c ", file.name, "\n"));
  }
  return files;
}

std::vector<SourceFile> Program::ptx() const {
  return files_of(*plan_, ".ptx", [&](size_t, const compiler::Kernel& kernel) {
    return compile_kernel(kernel.source, plan_->target).ptx;
  });
}

std::vector<SourceFile> Program::cubins() const {
  const std::vector<runtime::Cubin> cubins = runtime::cubins_of(*plan_);
  return files_of(*plan_, ".cubin", [&](size_t step, const compiler::Kernel&) { return *cubins[step]; });
}

std::vector<SourceFile> Program::headers() {
  std::vector<SourceFile> files;
  for (const compiler::Header& header : compiler::device_headers()) files.push_back({header.name, header.text});
  return files;
}

}  // namespace upfuse
