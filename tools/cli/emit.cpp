#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

#include "tools/cli/commands.h"
#include "upfuse/files.h"

namespace upfuse::cli {
namespace {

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

void write_directory(const std::string& path, const std::vector<SourceFile>& files) {
  if (const std::error_code error = llvm::sys::fs::create_directories(path)) {
    throw Error("cannot create '" + path + "': " + error.message());
  }
  for (const SourceFile& file : files) save_file(path + "/" + file.name, file.text);
}

}  // namespace

void write_text(const std::string& text, const std::string& path) {
  if (!path.empty()) return save_file(path, text);
  llvm::outs() << text;
}

void emit_command(const Program& program, Stage stage, const std::string& path) {
  const std::vector<SourceFile> files = files_of(program, stage);
  if (files.empty()) note("this plan has no generated kernel");
  // Cubins cannot be joined, so several make a directory.
  const bool joinable = stage != Stage::Cubin || files.size() <= 1;
  const bool names_directory =
      path.ends_with("/") || llvm::sys::fs::is_directory(path) ||
      (stage == Stage::Cuda && !llvm::sys::path::has_extension(path) && !llvm::sys::fs::exists(path));
  if (!path.empty() && (names_directory || !joinable)) {
    write_directory(path, files);
    if (stage == Stage::Cuda) write_directory(path, Program::headers());
    if (stage == Stage::Cuda) write_directory(path, {{"plan.txt", program.plan()}});
    return;
  }
  if (path.empty() && stage == Stage::Cubin && (!joinable || llvm::outs().is_displayed())) {
    throw UsageError("--stage cubin needs --output here");
  }
  std::string text;
  for (const SourceFile& file : files)
    text += files.size() > 1 ? "// ==== " + file.name + " ====\n" + file.text + "\n" : file.text;
  write_text(text, path);
}

}  // namespace upfuse::cli
