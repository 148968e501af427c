#pragma once

// YAML with positions: typed access to its nodes, and errors that show the line.

#include <optional>
#include <string>
#include <vector>

#include "ir/size.h"
#include "ir/spec/yaml_tree.h"

namespace upfuse::ir {

struct Entry;

/// One node. Each accessor throws a located Error when the node is of another kind.
class Item {
 public:
  /// `label` is what messages call the node.
  Item(const Source& source, const YamlNode& node, Place place, std::string label)
      : source_(&source), node_(&node), place_(place), label_(std::move(label)) {}

  [[noreturn]] void fail(const std::string& message) const;
  [[nodiscard]] Item labelled(std::string label) const { return {*source_, *node_, place_, std::move(label)}; }

  [[nodiscard]] bool is_null() const { return node_->kind == YamlNode::Null; }
  [[nodiscard]] bool is_list() const { return node_->kind == YamlNode::List; }
  [[nodiscard]] bool is_map() const { return node_->kind == YamlNode::Map; }
  [[nodiscard]] bool is_scalar() const { return node_->kind == YamlNode::Scalar; }
  [[nodiscard]] std::optional<double> as_number() const;

  [[nodiscard]] const std::string& text() const;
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

  const Source* source_;
  const YamlNode* node_;
  Place place_;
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
