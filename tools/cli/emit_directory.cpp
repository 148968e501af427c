// A directory holds the files of one plan. A list in it tells what emit wrote from what is the user's.

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MD5.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Regex.h>

#include "ir/text.h"
#include "runtime/files/file_io.h"
#include "tools/cli/commands.h"
#include "upfuse/files.h"

namespace upfuse::cli {
namespace {

namespace fs = llvm::sys::fs;

constexpr const char* kListName = ".upfuse-emitted";

std::string checksum(llvm::StringRef text) {
  return llvm::toHex(llvm::MD5::hash(llvm::arrayRefFromStringRef(text)), /*LowerCase=*/true);
}

std::string identity_of(const Program& program) {
  std::string text = program.plan();
  for (const SourceFile& file : program.sources()) text += file.text;
  for (const SourceFile& file : Program::headers()) text += file.text;
  return checksum(text);
}

/// As a file: the plan on the first line, then a line for each file as md5sum prints it.
struct Emitted {
  std::string plan;
  std::map<std::string, std::string> checksums;

  static Emitted read(const std::string& path) {
    if (!fs::exists(path)) return {};
    const auto file = read_file(path);
    const auto [plan, lines] = file->getBuffer().split('\n');
    Emitted emitted{plan.str(), {}};
    for (const llvm::StringRef line : llvm::split(lines, '\n')) {
      const auto [sum, name] = line.split("  ");
      if (!name.empty()) emitted.checksums[name.str()] = sum.str();
    }
    return emitted;
  }

  [[nodiscard]] std::string text() const {
    std::string text = plan + "\n";
    for (const auto& [name, sum] : checksums) text += str(sum, "  ", name, "\n");
    return text;
  }

  [[nodiscard]] bool has_unchanged(const std::string& name, const std::string& path) const {
    return checksums.contains(name) && fs::get_file_type(path, /*Follow=*/false) == fs::file_type::regular_file &&
           checksums.at(name) == checksum(read_file(path)->getBuffer());
  }
};

std::vector<std::string> names_in(const std::string& directory) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end; !error && entry != end; entry.increment(error))
    names.push_back(llvm::sys::path::filename(entry->path()).str());
  if (error) fail("cannot read ", quote(directory), ": ", error.message());
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace

void write_directory(const Output& directory, const Program& program, const std::vector<SourceFile>& files) {
  // Every file is checked against the inputs before the first is written.
  const Output list = directory / kListName;
  std::vector<Output> outputs;
  outputs.reserve(files.size());
  for (const SourceFile& file : files) outputs.push_back(directory / file.name);
  if (const std::error_code error = fs::create_directories(directory.path()))
    fail("cannot create ", quote(directory.path()), ": ", error.message());

  const Emitted earlier = Emitted::read(list.path());
  Emitted now{identity_of(program), {}};
  for (size_t i = 0; i < files.size(); ++i) {
    save_file(outputs[i].path(), files[i].text);
    now.checksums[files[i].name] = checksum(files[i].text);
  }
  const llvm::Regex kernel_file("^step[0-9]+_.*\\.(cu|ptx|cubin)$");
  for (const std::string& name : names_in(directory.path())) {
    const std::string path = directory.path() + "/" + name;
    if (now.checksums.contains(name)) continue;
    if (earlier.plan == now.plan) {
      if (earlier.checksums.contains(name)) now.checksums[name] = earlier.checksums.at(name);
    } else if (earlier.has_unchanged(name, path)) {
      if (const std::error_code error = fs::remove(path)) fail("cannot remove ", quote(path), ": ", error.message());
    } else if (kernel_file.match(name)) {
      note(str("keeping ", quote(name), ", which is not of this plan but may be your own work"));
    }
  }
  save_file(list.path(), now.text());
}

}  // namespace upfuse::cli
