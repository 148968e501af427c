#include "tools/onnx/parts.h"

#include <llvm/ADT/EquivalenceClasses.h>
#include <llvm/ADT/STLExtras.h>

#include <array>
#include <set>

#include "tools/onnx/operators/operators.h"

namespace upfuse::onnx {
namespace {

class PartFinder {
 public:
  PartFinder(const Model& model, const Request& whole, bool shares_constants) : model_(model), whole_(whole) {
    for (const auto& constant : model.constants) constants_.insert(constant.first);
    for (const size_t index : model.nodes_between(whole.from, whole.to)) {
      const Node& node = model.nodes[index];
      const auto is_constant = [&](const std::string& name) { return constants_.contains(name); };
      const bool is_known = find_operator(node.kind) != nullptr;
      if (shares_constants && is_known && llvm::all_of(node.reads(), is_constant)) {
        constants_.insert(node.outputs.begin(), node.outputs.end());
      } else {
        nodes_.insert(index);
      }
      if (!is_known) found_.obstacles[index] = "a spec has no such op";
    }
    for (const auto& obstacle : found_.obstacles) leave_out(obstacle.first);
  }

  /// A refusal cuts a part in two, and what follows it can only then be tried.
  Parts find() {
    for (size_t before = SIZE_MAX; before != left_out_.size();) {
      before = left_out_.size();
      found_.parts = group();
      for (const Part& part : found_.parts) {
        if (tried_.insert(part.nodes).second) try_part(part);
      }
    }
    std::erase_if(found_.parts, [](const Part& part) { return part.convolutions == 0; });
    return found_;
  }

 private:
  [[nodiscard]] std::optional<size_t> producer_of(const std::string& name) const {
    const auto found = model_.producers.find(name);
    if (found == model_.producers.end() || !nodes_.contains(found->second) || llvm::is_contained(whole_.from, name))
      return {};
    return found->second;
  }

  [[nodiscard]] std::vector<size_t> consumers_of(const std::string& name) const {
    std::vector<size_t> readers =
        model_.is_read(name) && producer_of(name) ? model_.consumers.at(name) : std::vector<size_t>();
    std::erase_if(readers, [&](size_t index) { return !nodes_.contains(index); });
    return readers;
  }

  /// Integers cannot pass between a spec and the rest, so nodes that exchange them stay together.
  void leave_out(size_t first) {
    for (std::vector<size_t> pending{first}; !pending.empty();) {
      const Node& node = model_.nodes[pending.back()];
      const bool is_new = left_out_.insert(pending.back()).second;
      pending.pop_back();
      if (!is_new) continue;
      for (const std::string& name : node.reads()) {
        if (const auto producer = producer_of(name); producer && is_integer(model_.type_of(name)))
          pending.push_back(*producer);
      }
      for (const std::string& name : node.outputs) {
        if (is_integer(model_.type_of(name))) llvm::append_range(pending, consumers_of(name));
      }
    }
  }

  /// How often a path from each node to the outputs leaves upfuse, at most. So each node goes as late as it can.
  [[nodiscard]] std::map<size_t, int> depths() const {
    std::map<size_t, int> depths;
    for (const size_t index : llvm::reverse(nodes_)) {
      int& depth = depths[index];
      for (const std::string& name : model_.nodes[index].outputs) {
        for (const size_t reader : consumers_of(name))
          depth = std::max(depth, depths[reader] + (left_out_.contains(reader) && !left_out_.contains(index) ? 1 : 0));
      }
    }
    return depths;
  }

  [[nodiscard]] std::vector<Part> group() const {
    const std::map<size_t, int> depth = depths();
    llvm::EquivalenceClasses<size_t> joined;
    for (const size_t index : nodes_) {
      if (left_out_.contains(index)) continue;
      joined.insert(index);
      for (const std::string& name : model_.nodes[index].reads()) {
        const auto producer = producer_of(name);
        if (producer && !left_out_.contains(*producer) && depth.at(*producer) == depth.at(index))
          joined.unionSets(*producer, index);
      }
    }
    std::map<size_t, std::set<size_t>> members;
    for (const size_t index : nodes_) {
      if (!left_out_.contains(index)) members[joined.getLeaderValue(index)].insert(index);
    }
    std::vector<Part> parts;
    for (const auto& own : llvm::make_second_range(members)) parts.push_back(part_of(own));
    return parts;
  }

  [[nodiscard]] Part part_of(const std::set<size_t>& nodes) const {
    Part part{{nodes.begin(), nodes.end()}, {}, {}};
    for (const size_t index : nodes) {
      const Node& node = model_.nodes[index];
      part.convolutions += node.convolves() ? 1 : 0;
      for (const std::string& name : node.reads()) {
        const auto producer = producer_of(name);
        if (!(producer && nodes.contains(*producer)) && !constants_.contains(name) &&
            !llvm::is_contained(part.from, name))
          part.from.push_back(name);
      }
      for (const std::string& name : node.outputs) {
        if (llvm::is_contained(whole_.to, name) ||
            llvm::any_of(consumers_of(name), [&](size_t reader) { return !nodes.contains(reader); }))
          part.to.push_back(name);
      }
    }
    return part;
  }

  /// Whether the node only fails because of a cut: integers cross it, or a tensor of unknown rank.
  [[nodiscard]] bool is_cut_off(const Part& part, const Node& node) const {
    const auto crosses = [&](const std::string& name) {
      if (!producer_of(name) || llvm::is_contained(whole_.to, name)) return false;
      const bool holds_integers = is_integer(model_.type_of(name));
      return llvm::is_contained(part.from, name) ? holds_integers || !model_.declared.at(name).shape
                                                 : holds_integers && llvm::is_contained(part.to, name);
    };
    return llvm::any_of(node.inputs, crosses) || llvm::any_of(node.outputs, crosses);
  }

  void try_part(const Part& part) {
    try {
      for (const auto& [index, cause] : translate(model_, {part.from, part.to, "part", whole_.dtype}).obstacles) {
        if (!is_cut_off(part, model_.nodes[index])) found_.obstacles.emplace(index, cause);
        // A constant that cannot be computed is an input from now on.
        for (const std::string& name : model_.nodes[index].outputs) constants_.erase(name);
        nodes_.insert(index);
        leave_out(index);
      }
    } catch (const Error&) {
      // It exceeds a limit, which its halves may not.
      leave_out(part.nodes[part.nodes.size() / 2]);
    }
  }

  const Model& model_;
  const Request& whole_;
  std::set<std::string> constants_;
  std::set<size_t> nodes_, left_out_;
  std::set<std::vector<size_t>> tried_;
  Parts found_;
};

}  // namespace

Parts find_parts(const Model& model, const Request& whole, bool shares_constants) {
  return PartFinder(model, whole, shares_constants).find();
}

bool leads_to_a_decision(const Model& model, const std::vector<std::string>& tensors) {
  constexpr std::array kDeciding{"Floor", "Ceil", "Round", "CumSum", "ArgMax", "ArgMin", "TopK", "NonZero"};
  std::set<std::string> reached(tensors.begin(), tensors.end());
  return llvm::any_of(model.nodes, [&](const Node& node) {
    if (node.kind == "Shape" || node.kind == "Size" ||
        llvm::none_of(node.reads(), [&](const std::string& name) { return reached.contains(name); }))
      return false;
    reached.insert(node.outputs.begin(), node.outputs.end());
    return llvm::is_contained(kDeciding, node.kind) ||
           (node.kind == "Cast" && is_integer(model.type_of(node.outputs[0])));
  });
}

}  // namespace upfuse::onnx
