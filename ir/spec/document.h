#pragma once

// YAML with positions: typed access to its nodes, and errors that show the line.

#include <yaml-cpp/node/node.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/size.h"

namespace upfuse::ir {

class Item;
struct Entry;

class Document {
 public:
  /// `origin` is the file name that errors show.
  Document(std::string text, std::string origin);

  [[nodiscard]] Item root() const;
  [[noreturn]] void fail_at(const YAML::Mark& mark, const std::string& message) const;

 private:
  std::string text_, origin_;
  std::unique_ptr<YAML::Node> root_;
};

/// One node. Each accessor throws a located Error when the node is of another kind.
class Item {
 public:
  /// `label` is what messages call the node.
  Item(const Document& document, const YAML::Node& node, YAML::Mark mark, std::string label);

  [[noreturn]] void fail(const std::string& message) const;
  [[nodiscard]] Item labelled(std::string label) const { return {*document_, *node_, mark_, std::move(label)}; }

  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_list() const;
  [[nodiscard]] bool is_map() const;
  [[nodiscard]] bool is_scalar() const;
  [[nodiscard]] std::optional<double> as_number() const;

  [[nodiscard]] std::string text() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] int64_t integer(int64_t low, int64_t high) const;
  [[nodiscard]] bool flag() const;
  /// The index in `words` of this word, in any letter case.
  [[nodiscard]] int choice(const std::vector<std::string>& words) const;
  [[nodiscard]] std::vector<Item> list() const;
  /// The items of a list, or the node alone.
  [[nodiscard]] std::vector<Item> one_or_more() const;
  /// A map's entries in order, with `<<` merged. Refuses a repeated key.
  [[nodiscard]] std::vector<Entry> entries() const;

 private:
  [[noreturn]] void expected(const std::string& what) const;
  [[nodiscard]] std::vector<Entry> merged_entries(int& merges_left) const;

  const Document* document_;
  // By pointer: assigning to a YAML::Node would change the document.
  std::shared_ptr<const YAML::Node> node_;
  YAML::Mark mark_;
  std::string label_;
};

struct Entry {
  std::string name;
  Item key, value;
};

/// A map whose keys come from a fixed set.
class Fields {
 public:
  /// A missing key is reported at `owner`.
  Fields(Item owner, std::string owner_name, std::vector<Entry> entries, const std::vector<std::string>& allowed);

  /// Empty when absent or null.
  [[nodiscard]] std::optional<Item> find(std::string_view key) const;
  [[nodiscard]] Item require(std::string_view key) const;
  [[nodiscard]] bool flag(std::string_view key, bool fallback) const;
  [[nodiscard]] double number(std::string_view key, double fallback) const;
  /// The key's value if given, and the owner otherwise: where an error about it belongs.
  [[nodiscard]] Item place_of(std::string_view key) const { return find(key).value_or(owner_); }
  [[nodiscard]] const Item& owner() const { return owner_; }

 private:
  Item owner_;
  std::string owner_name_;
  std::vector<Entry> entries_;
};

/// Lower case without underscores, so that `LeakyReLU` and `leaky_relu` are one word.
std::string normalised(std::string_view word);

}  // namespace upfuse::ir
