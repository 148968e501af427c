#include "compiler/kernels/choices.h"

#include <llvm/ADT/StringExtras.h>

#include <span>

namespace upfuse::compiler {

constexpr std::array kEngineNames{"tma", "wgmma", "mma",  "fma", "depthwise", "chain",
                                  "cut", "cudnn", "load", "map", "rows"};

Choices Choices::parse(std::string_view words) {
  const std::string lower = llvm::StringRef(words).lower();
  llvm::SmallVector<llvm::StringRef> all;
  llvm::SplitString(lower, all);
  Choices choices;
  for (const llvm::StringRef word : all) {
    const auto engine = static_cast<Engine>(llvm::find(kEngineNames, word) - kEngineNames.begin());
    if (word.contains('=')) {
      choices.list.emplace_back(word.split('=').first, word.split('=').second);
    } else if (engine <= Engine::Rows && choices.engine.value_or(engine) == engine) {
      choices.engine = engine;
    } else {
      throw NoSchedule(str("no schedule with ", quote(word), " there: the words are one engine of ",
                           join(std::span(kEngineNames).first(static_cast<size_t>(Engine::Cut))),
                           " and cudnn, and choices such as weights=bulk"));
    }
  }
  return choices;
}

std::string Choices::text() const {
  std::string words = engine ? kEngineNames.at(static_cast<size_t>(*engine)) : "";
  for (const Choice& choice : list) words.append(words.empty() ? "" : " ").append(choice.key + "=" + choice.value);
  return words;
}

bool Choices::has(std::string_view key) const {
  return llvm::any_of(list, [&](const Choice& choice) { return choice.key == key; });
}

size_t Choices::missing_in(const Choices& other) const {
  return (engine && engine != other.engine ? 1 : 0) +
         llvm::count_if(list, [&](const Choice& choice) { return !llvm::is_contained(other.list, choice); });
}

bool Choices::contradict(const Choices& other) const {
  return (engine && engine != other.engine) || llvm::any_of(list, [&](const Choice& own) {
           return llvm::any_of(other.list, [&](const Choice& its) { return its.key == own.key && its != own; });
         });
}

}  // namespace upfuse::compiler
