#include "ir/spec/document.h"

#include <llvm/Support/SourceMgr.h>
#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <charconv>
#include <cmath>
#include <set>

#include "ir/spec/limits.h"
#include "ir/text.h"

namespace upfuse::ir {
namespace {

constexpr int kMaxMerges = 32;

}  // namespace

Document::Document(std::string text, std::string origin) : text_(std::move(text)), origin_(std::move(origin)) {
  if (std::ssize(text_) > kMaxSpecBytes) fail(origin_, ": a spec may have at most ", kMaxSpecBytes, " bytes");
  // yaml-cpp counts positions from after a byte order mark.
  if (text_.starts_with("\xEF\xBB\xBF")) text_.erase(0, 3);
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(text_);
    std::erase_if(documents, [](const YAML::Node& node) { return node.IsNull(); });
    if (documents.size() > 1) fail_at(documents[1].Mark(), "a file holds one spec, but a second starts here");
    root_ = std::make_unique<YAML::Node>(documents.empty() ? YAML::Node() : documents[0]);
  } catch (const YAML::DeepRecursion& error) {
    fail_at(error.mark, "lists and maps are nested too deeply");
  } catch (const YAML::Exception& error) {
    const bool tabs = text_.find("\n\t") != std::string::npos;
    fail_at(error.mark, str("invalid YAML: ", error.msg, tabs ? " (YAML is indented with spaces, not tabs)" : ""));
  }
}

Item Document::root() const { return {*this, *root_, root_->Mark(), "a spec"}; }

void Document::fail_at(const YAML::Mark& mark, const std::string& message) const {
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(text_, origin_), {});
  const auto place = llvm::SMLoc::getFromPointer(text_.data() + std::clamp<int64_t>(mark.pos, 0, std::ssize(text_)));
  std::string report;
  llvm::raw_string_ostream out(report);
  sources.PrintMessage(out, place, llvm::SourceMgr::DK_Error, message, {}, {}, false);
  fail(llvm::StringRef(report).rtrim());
}

Item::Item(const Document& document, const YAML::Node& node, YAML::Mark mark, std::string label)
    : document_(&document), node_(std::make_shared<const YAML::Node>(node)), mark_(mark), label_(std::move(label)) {}

void Item::fail(const std::string& message) const { document_->fail_at(mark_, message); }

void Item::expected(const std::string& what) const {
  const std::string found = is_null() ? "nothing" : is_list() ? "a list" : is_map() ? "a map" : quote(node_->Scalar());
  const bool tuple = found.starts_with("'(");
  const bool comma = is_scalar() && found.find(',') != std::string::npos;
  fail(str(label_, " must be ", what, ", not ", found,
           tuple   ? "; write a list as [2, 2]"
           : comma ? "; write a fraction as 0.5 and a list as [2, 2]"
                   : ""));
}

bool Item::is_null() const { return node_->IsNull(); }
bool Item::is_list() const { return node_->IsSequence(); }
bool Item::is_map() const { return node_->IsMap(); }
bool Item::is_scalar() const { return node_->IsScalar(); }

std::string Item::text() const {
  if (!is_scalar()) expected("text");
  return node_->Scalar();
}

// Not yaml-cpp's conversion, which follows the process's locale.
std::optional<double> Item::as_number() const {
  if (!is_scalar()) return {};
  llvm::StringRef digits = llvm::StringRef(node_->Scalar()).trim();
  const double sign = digits.consume_front("-") ? -1 : 1;
  if (sign > 0) digits.consume_front("+");
  if (digits.equals_insensitive(".inf") || digits.equals_insensitive(".nan")) digits = digits.drop_front();
  double value = 0;
  const auto parsed = std::from_chars(digits.begin(), digits.end(), value);
  if (parsed.ec != std::errc() || parsed.ptr != digits.end()) return {};
  return sign * value;
}

double Item::number() const {
  const std::optional<double> value = as_number();
  if (!value) expected("a number");
  return *value;
}

int64_t Item::integer(int64_t low, int64_t high) const {
  const std::optional<double> value = as_number();
  if (!value || *value != std::floor(*value)) expected("a whole number");
  if (*value < static_cast<double>(low)) expected(str("at least ", low));
  if (*value > static_cast<double>(high)) expected(str("at most ", high));
  return static_cast<int64_t>(*value);
}

bool Item::flag() const {
  bool value = false;
  if (!YAML::convert<bool>::decode(*node_, value)) expected("true or false");
  return value;
}

int Item::choice(const std::vector<std::string>& words) const {
  const std::string word = normalised(text());
  for (int i = 0; i < std::ssize(words); ++i) {
    if (normalised(words[i]) == word) return i;
  }
  fail(str(label_, " must be one of ", join(words), ", not ", quote(text()), suggestion(text(), words)));
}

std::vector<Item> Item::list() const {
  if (!is_list()) expected("a list");
  std::vector<Item> items;
  for (const YAML::Node& node : *node_) items.emplace_back(*document_, node, node.Mark(), "an entry of " + label_);
  return items;
}

std::vector<Item> Item::one_or_more() const { return is_list() ? list() : std::vector{*this}; }

std::vector<Entry> Item::entries() const {
  int merges_left = kMaxMerges;
  return merged_entries(merges_left);
}

std::vector<Entry> Item::merged_entries(int& merges_left) const {
  if (!is_map()) expected("a map of names to values");
  std::vector<Entry> entries;
  std::vector<Item> merged;
  std::set<std::string> seen;
  for (const auto& pair : *node_) {
    const Item key(*document_, pair.first, pair.first.Mark(), "a key");
    const std::string name = key.text();
    // An empty value has no place of its own.
    const Item value(*document_, pair.second, (pair.second.IsNull() ? pair.first : pair.second).Mark(), name);
    if (!seen.insert(name).second) key.fail("duplicate key " + quote(name));
    if (name == "<<") {
      merged = value.one_or_more();
    } else {
      entries.push_back({name, key, value});
    }
  }
  for (const Item& source : merged) {
    if (--merges_left < 0) fail(str("a map may merge at most ", kMaxMerges, " others"));
    for (Entry& entry : source.merged_entries(merges_left)) {
      if (seen.insert(entry.name).second) entries.push_back(std::move(entry));
    }
  }
  return entries;
}

Fields::Fields(Item owner, std::string owner_name, std::vector<Entry> entries, const std::vector<std::string>& allowed)
    : owner_(std::move(owner)), owner_name_(std::move(owner_name)), entries_(std::move(entries)) {
  std::set<std::string> seen;
  for (Entry& entry : entries_) {
    const auto known = std::find_if(allowed.begin(), allowed.end(),
                                    [&](const std::string& key) { return normalised(key) == normalised(entry.name); });
    if (known == allowed.end()) {
      if (entry.value.is_null() && entry.key.as_number()) {
        entry.key.fail("a comma ends a value inside { }; write a fraction as 0.5 and a list as [2, 2]");
      }
      if (entry.value.is_null() && entry.name.ends_with(")")) entry.key.fail("write a list as [2, 2], not (2, 2)");
      const std::string hint = suggestion(entry.name, allowed);
      entry.key.fail(str("unknown key ", quote(entry.name), " for ", owner_name_,
                         hint.empty() ? "; it takes " + join(allowed) : hint));
    }
    if (!seen.insert(*known).second) entry.key.fail("duplicate key " + quote(*known));
    entry.name = *known;
  }
}

std::optional<Item> Fields::find(std::string_view key) const {
  for (const Entry& entry : entries_) {
    if (entry.name == key && !entry.value.is_null()) return entry.value;
  }
  return {};
}

Item Fields::require(std::string_view key) const {
  const std::optional<Item> item = find(key);
  if (!item) owner_.fail(str(owner_name_, " needs ", quote(key)));
  return *item;
}

bool Fields::flag(std::string_view key, bool fallback) const {
  const std::optional<Item> item = find(key);
  return item ? item->flag() : fallback;
}

double Fields::number(std::string_view key, double fallback) const {
  const std::optional<Item> item = find(key);
  return item ? item->number() : fallback;
}

std::string normalised(std::string_view word) {
  std::string result = llvm::StringRef(word).lower();
  std::erase(result, '_');
  return result;
}

}  // namespace upfuse::ir
