#pragma once

#include <llvm/ADT/StringExtras.h>

#include <array>
#include <charconv>
#include <map>
#include <variant>

#include "ir/size.h"
#include "ir/text.h"

namespace upfuse::runtime {

/// Values under paths such as "steps.0.work.threads". For each type, one `fields(Archive&, T&)` both writes and reads.
/// A field that an older archive lacks keeps its default; one that nothing reads is an error.
class Archive {
 public:
  /// For writing.
  Archive() = default;
  /// For reading. Throws an Error, as all reading does, if the bytes make no sense.
  explicit Archive(llvm::StringRef bytes);

  [[nodiscard]] bool reads() const { return reads_; }
  [[nodiscard]] std::string bytes() const;
  void require_all_read() const;
  /// Fails with the current path unless `condition` holds.
  void require(bool condition) const;

  template <class T>
  void operator()(std::string_view name, T& value) {
    const size_t length = path_.size();
    path_ += str(length == 0 ? "" : ".", name);
    fields(*this, value);
    path_.resize(length);
  }

  /// Writes or reads the value at the current path. False if there is none to read.
  bool text(std::string& value);
  [[nodiscard]] size_t unread() const { return entries_.size(); }

  /// Enumerators are stored by name, so that their order may change.
  template <class Enum>
  void choice(Enum& value, std::initializer_list<std::pair<Enum, std::string_view>> names) {
    const auto named = llvm::find_if(names, [&](const auto& entry) { return entry.first == value; });
    ensure(reads_ || named != names.end(), "a bundle has no name for this value of ", path_);
    std::string name(reads_ ? "" : named->second);
    if (!text(name)) return;
    const auto found = llvm::find_if(names, [&](const auto& entry) { return entry.second == name; });
    require(found != names.end());
    value = found->first;
  }

  /// The same for the alternative `Kind` of a variant. True if the variant holds it.
  template <class Kind, class Variant>
  bool alternative(std::string_view name, Variant& variant) {
    std::string kind(name);
    if (reads_ ? !entries_.contains(path_) || entries_.at(path_) != name : !std::holds_alternative<Kind>(variant))
      return false;
    if (text(kind) && reads_) variant = Kind{};
    fields(*this, std::get<Kind>(variant));
    return true;
  }

  /// For reading sizes.
  Ints dim_hints;

 private:
  std::map<std::string, std::string> entries_;
  std::string path_;
  bool reads_ = false;
};

inline void fields(Archive& archive, std::string& value) { archive.text(value); }
void fields(Archive& archive, bool& value);
void fields(Archive& archive, Size& value);

/// In one entry, with spaces between them. Every bit of a float survives.
template <class Number>
bool numbers(Archive& archive, std::vector<Number>& values) {
  std::string text;
  for (const Number value : values) {
    std::array<char, 32> digits{};
    text.append(text.empty() ? "" : " ").append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  }
  if (!archive.text(text)) return false;
  values.clear();
  for (const llvm::StringRef word : llvm::split(text, ' ')) {
    if (text.empty()) break;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), values.emplace_back());
    archive.require(error == std::errc() && end == word.end());
  }
  return true;
}

template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
void fields(Archive& archive, Number& value) {
  std::vector<Number> one{value};
  numbers(archive, one);
  archive.require(one.size() == 1);
  value = one[0];
}

template <class T>
void fields(Archive& archive, std::vector<T>& items) {
  if constexpr (std::is_arithmetic_v<T>) {
    numbers(archive, items);
  } else {
    size_t count = items.size();
    fields(archive, count);
    for (size_t i = 0; i < count; ++i) {
      const size_t before = archive.unread();
      archive(str(i), i < items.size() ? items[i] : items.emplace_back());
      archive.require(archive.unread() != before);
    }
  }
}

template <class T>
void fields(Archive& archive, std::optional<T>& item) {
  bool is_set = item.has_value();
  archive("set", is_set);
  if (is_set) fields(archive, item ? *item : item.emplace(T{}));
}

}  // namespace upfuse::runtime
