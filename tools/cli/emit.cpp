#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

#include "tools/cli/commands.h"
#include "upfuse/files.h"

namespace upfuse::cli {
namespace {

/// The stages that run NVRTC anyway show the schedules that a build takes.
Program program_for(Stage stage, const Spec& spec, const Options& options, const std::string& architecture) {
  if (stage == Stage::Ptx || stage == Stage::Cubin) return Program::compiled(spec, options, architecture);
  try {
    if (stage == Stage::Plan) return Program::compiled(spec, options, architecture);
  } catch (const Error&) {
    // A plan can be shown without NVRTC, and any other error comes again.
  }
  return Program(spec, options, architecture);
}

std::string explanation(const Program& program) try { return program.explain(); } catch (const Error& error) {
  note(std::string("registers are not shown: ") + error.what());
  return program.plan();
}

std::vector<SourceFile> files_of(const Program& program, Stage stage) {
  switch (stage) {
    case Stage::Ir: return {{"ir.txt", program.ir()}};
    case Stage::Plan: return {{"plan.txt", explanation(program)}};
    case Stage::Dot: return {{"plan.dot", program.dot()}};
    case Stage::Cuda: return program.sources();
    case Stage::Ptx: return program.ptx();
    case Stage::Cubin: break;
  }
  return program.cubins();
}

}  // namespace

void emit_command(const Spec& spec, const Options& options, const std::string& architecture, Stage stage,
                  const Output& output) {
  const Program program = program_for(stage, spec, options, architecture);
  const std::string& path = output.path();
  std::vector<SourceFile> files = files_of(program, stage);
  if (files.empty()) note("this plan has no generated kernel");
  // Cubins cannot be joined, so several make a directory.
  const bool joinable = stage != Stage::Cubin || files.size() <= 1;
  const bool names_directory =
      path.ends_with("/") || llvm::sys::fs::is_directory(path) ||
      (stage == Stage::Cuda && !llvm::sys::path::has_extension(path) && !llvm::sys::fs::exists(path));
  if (!joinable && output.is_standard_output())
    throw UsageError("this plan has several cubins, so --output must name a directory");
  if (!output.is_standard_output() && (names_directory || !joinable)) {
    if (stage == Stage::Cuda) {
      for (SourceFile& header : Program::headers()) files.push_back(std::move(header));
      files.push_back({"plan.txt", program.plan()});
    }
    return write_directory(output, program, files);
  }
  if (stage == Stage::Cubin) output.refuse_terminal();
  std::string text;
  for (const SourceFile& file : files)
    text += files.size() > 1 ? "// ==== " + file.name + " ====\n" + file.text + "\n" : file.text;
  save_file(path, text);
}

}  // namespace upfuse::cli
