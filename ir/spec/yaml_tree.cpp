#include "ir/spec/yaml_tree.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <map>
#include <sstream>
#include <utility>

#include "ir/spec/limits.h"
#include "ir/text.h"

namespace upfuse::ir {
namespace {

Place place_of(const YAML::Mark& mark) { return {std::max(0, mark.line), std::max(0, mark.column)}; }

/// From events and not by YAML::Load, which knows no limits, and never ends on a stray comma.
class TreeBuilder : public YAML::EventHandler {
 public:
  explicit TreeBuilder(const Source& source) : source_(source) {}

  [[nodiscard]] std::shared_ptr<const YamlNode> root() const { return root_; }

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (mark.pos == document_start_) source_.fail_at(place_of(mark), "invalid YAML: this belongs to no list or map");
    document_start_ = mark.pos;
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { close(open({}, mark, anchor)); }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& text) override {
    if (std::ssize(text) > kMaxTextBytes)
      refuse(mark, "a name or other text may have at most ", kMaxTextBytes, " bytes");
    close(open({YamlNode::Scalar, {}, text}, mark, anchor));
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    enter(YamlNode::List, mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    enter(YamlNode::Map, mark, anchor);
  }
  void OnSequenceEnd() override { leave(); }
  void OnMapEnd() override { leave(); }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchored_.find(anchor);
    if (found == anchored_.end()) refuse(mark, "an alias cannot stand inside its own anchor");
    bytes_ += found->second.second;
    if (bytes_ > kMaxSpecBytes) {
      refuse(mark, "with its aliases written out, a spec may have at most ", kMaxSpecBytes, " bytes");
    }
    attach(found->second.first, place_of(mark));
  }

 private:
  struct Unfinished {
    std::shared_ptr<YamlNode> node;
    YAML::anchor_t anchor;
    int64_t bytes_before;
  };

  template <class... Parts>
  [[noreturn]] void refuse(const YAML::Mark& mark, const Parts&... parts) const {
    source_.fail_at(place_of(mark), str(parts...));
  }

  Unfinished open(YamlNode node, const YAML::Mark& mark, YAML::anchor_t anchor) {
    if (root_ && node.kind != YamlNode::Null) refuse(mark, "a file holds one spec, but a second starts here");
    node.place = place_of(mark);
    const int64_t before = std::exchange(bytes_, bytes_ + 1 + std::ssize(node.text));
    return {std::make_shared<YamlNode>(std::move(node)), anchor, before};
  }

  void close(const Unfinished& done) {
    if (done.anchor != YAML::NullAnchor) anchored_[done.anchor] = {done.node, bytes_ - done.bytes_before};
    attach(done.node, done.node->place);
  }

  void enter(YamlNode::Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    if (std::ssize(stack_) == kMaxNesting) refuse(mark, "lists and maps may be nested at most ", kMaxNesting, " deep");
    stack_.push_back(open({kind}, mark, anchor));
  }

  void leave() {
    const Unfinished done = std::move(stack_.back());
    stack_.pop_back();
    close(done);
  }

  void attach(const std::shared_ptr<const YamlNode>& node, Place place) {
    if (stack_.empty()) {
      if (node->kind != YamlNode::Null) root_ = node;
      anchored_.clear();
      return;
    }
    YamlNode& parent = *stack_.back().node;
    if (std::ssize(parent.children) == kMaxEntries * (parent.kind == YamlNode::Map ? 2 : 1)) {
      source_.fail_at(place, str("ops, like any other list or map, may have at most ", kMaxEntries, " entries"));
    }
    parent.children.push_back(node);
  }

  const Source& source_;
  std::shared_ptr<const YamlNode> root_;
  std::vector<Unfinished> stack_;
  /// Each with the bytes that an alias of it stands for.
  std::map<YAML::anchor_t, std::pair<std::shared_ptr<const YamlNode>, int64_t>> anchored_;
  int64_t bytes_ = 0;
  int document_start_ = -1;
};

/// yaml-cpp does not end a line there, so a comment would silently swallow what follows.
void refuse_bare_returns(const Source& source) {
  Place place;
  for (const char& c : source.text) {
    const char next = (&c)[1];
    if (c == '\r' && next != '\n' && next != '\r' && next != '\0') {
      source.fail_at(place, "a line ends in a bare carriage return; save the file as UTF-8 with LF or CRLF line ends");
    }
    place = c == '\n' ? Place{place.line + 1, 0} : Place{place.line, place.column + 1};
  }
}

}  // namespace

std::shared_ptr<const YamlNode> parse_yaml(const Source& source) {
  if (std::ssize(source.text) > kMaxSpecBytes) {
    fail(printable(source.origin), ": a spec may have at most ", kMaxSpecBytes, " bytes");
  }
  refuse_bare_returns(source);
  // yaml-cpp overlooks a quote that is never closed if the text ends in a line break.
  std::istringstream stream(llvm::StringRef(source.text).rtrim(" \t\r\n").str());
  TreeBuilder builder(source);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    const bool unclosed = error.msg == YAML::ErrorMsg::EOF_IN_SCALAR;
    source.fail_at(place_of(error.mark), "invalid YAML: " + (unclosed ? "a quote is never closed" : error.msg));
  }
  if (!builder.root()) source.fail_at({}, "the spec is empty");
  return builder.root();
}

}  // namespace upfuse::ir
