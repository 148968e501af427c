#include "upfuse/progress.h"

#include "ir/text.h"

namespace upfuse {

void draw_progress_bar(const Progress& progress) {
  constexpr size_t kWidth = 24;
  if (progress.seconds < 1 || !llvm::errs().is_displayed()) return;
  std::string line;
  if (progress.done < progress.total) {
    const size_t filled = kWidth * progress.done / progress.total;
    line = str(progress.stage, " [", std::string(filled, '#'), std::string(kWidth - filled, '.'), "] ", progress.done,
               "/", progress.total, ", ", fixed_text(progress.seconds, 0), " s");
  }
  // The cursor goes back, so that whatever is printed next replaces the bar.
  llvm::errs() << str(line, "\x1b[K\r");
}

}  // namespace upfuse
