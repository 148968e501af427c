// Standard streams that fail, and signals.

#include <fcntl.h>
#include <llvm/Support/Signals.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "runtime/files/write_file.h"
#include "tools/cli/commands.h"

namespace upfuse::cli {
namespace {

/// Or the next file to be opened would get the stream's text. Writes still fail.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

/// Runs before the destructors of LLVM's streams, which abort after an error.
void check_streams() {
  llvm::outs().flush();
  if (llvm::outs().has_error()) {
    note("error: cannot write to standard output: " + llvm::outs().error().message());
    std::_Exit(kFailed);
  }
  llvm::errs().clear_error();
}

/// LLVM's handlers would catch even these, so that a hang-up under nohup would cost the result.
void block_ignored_signals() {
  sigset_t ignored;
  sigemptyset(&ignored);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
    struct sigaction action {};
    if (sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN) sigaddset(&ignored, signal);
  }
  pthread_sigmask(SIG_BLOCK, &ignored, nullptr);
}

}  // namespace

void prepare_process() {
  occupy_closed_streams();
  // At exit, since --help and --version never return to main. What is made first is destroyed last.
  llvm::outs();
  llvm::errs();
  std::atexit(check_streams);
  block_ignored_signals();
  on_temporary_file = [](const std::string& path) { llvm::sys::RemoveFileOnSignal(path); };
}

}  // namespace upfuse::cli
