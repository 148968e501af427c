#include "upfuse/program.h"

#include "compiler/nvrtc.h"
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

std::vector<SourceFile> Program::sources() const {
  return files_of(*plan_, ".cu", [](size_t, const compiler::Kernel& kernel) { return kernel.source; });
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
