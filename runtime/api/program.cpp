#include "upfuse/program.h"

#include <set>

#include "compiler/plan/printing.h"
#include "compiler/toolchain/nvrtc.h"
#include "ir/text.h"
#include "runtime/api/internals.h"
#include "runtime/tune/planning.h"

namespace upfuse {
namespace {

/// For each kernel that a run launches, the first step that does so.
std::vector<size_t> first_launches(const compiler::Plan& plan) {
  std::set<int> seen;
  std::vector<size_t> steps;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const compiler::Launch* launch = plan.steps[i].launch();
    if (launch != nullptr && seen.insert(launch->kernel).second) steps.push_back(i);
  }
  return steps;
}

std::vector<SourceFile> files_of(const compiler::Plan& plan, const char* extension, const Options& options,
                                 const std::function<std::string(const std::string& source)>& contents) {
  const std::vector<size_t> steps = first_launches(plan);
  std::vector<SourceFile> files(steps.size());
  runtime::Reporter(options).for_each("compiling", steps.size(), [&](size_t i) {
    const compiler::Kernel& kernel = plan.kernels[plan.steps[steps[i]].launch()->kernel];
    files[i] = {str("step", steps[i], "_", kernel.name, extension), contents(kernel.source)};
  });
  return files;
}

}  // namespace

Program::Program(const Spec& spec, const Options& options, const std::string& architecture) {
  options_.watch = options.watch;
  runtime::Reporter reporter(options);
  plan_ = plan_without_compiling(compiler::Target::named(architecture), internals(spec), options, reporter).plan;
}

Program Program::compiled(const Spec& spec, const Options& options, const std::string& architecture) {
  runtime::Reporter reporter(options);
  Program program(plan_untuned(compiler::Target::named(architecture), internals(spec), options, reporter).plan);
  program.options_.watch = options.watch;
  return program;
}

std::string Program::ir() const { return describe(plan_->partition->graph); }
std::string Program::plan() const { return describe(*plan_); }
std::string Program::dot() const { return draw(*plan_); }

bool Program::generates_convolutions() const {
  return std::ranges::any_of(
      plan_->steps, [](const compiler::Step& step) { return step.launch() != nullptr && step.multiplies > 0; });
}

std::string Program::explain() const {
  const std::vector<size_t> steps = first_launches(*plan_);
  const std::vector<SourceFile> registers = files_of(*plan_, "", options_, [&](const std::string& source) {
    const compiler::Registers own = runtime::machine_code_of(source, plan_->target).registers;
    return str(own.used, " registers a thread, ", own.spilled_bytes, " bytes spilled");
  });
  std::vector<std::string> remarks(plan_->kernels.size());
  for (size_t i = 0; i < steps.size(); ++i) remarks[plan_->steps[steps[i]].launch()->kernel] = registers[i].text;
  return describe(*plan_, remarks);
}

std::vector<SourceFile> Program::sources() const {
  std::vector<SourceFile> files = files_of(*plan_, ".cu", {}, [](const std::string& source) { return source; });
  // -arch would also ask for PTX of the plain architecture, which lacks wgmma.
  const std::string number = plan_->target.name().substr(3);
  for (SourceFile& file : files) {
    file.text.insert(file.text.find("\n\n") + 1, str("// Compile with: nvcc -std=c++20 -gencode arch=compute_", number,
                                                     ",code=sm_", number, " -c ", file.name, "\n"));
  }
  return files;
}

std::vector<SourceFile> Program::ptx() const {
  return files_of(*plan_, ".ptx", options_,
                  [&](const std::string& source) { return compile_kernel(source, plan_->target).ptx; });
}

std::vector<SourceFile> Program::cubins() const {
  return files_of(*plan_, ".cubin", options_,
                  [&](const std::string& source) { return *runtime::cubin_of(source, plan_->target); });
}

std::vector<SourceFile> Program::headers() {
  std::vector<SourceFile> files;
  for (const compiler::Header& header : compiler::device_headers()) files.push_back({header.name, header.text});
  return files;
}

}  // namespace upfuse
