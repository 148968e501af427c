#pragma once

#include <map>

#include "compiler/plan/plan.h"

namespace upfuse::compiler {

/// Where a step writes `node`: a buffer of its own, or some channels of a concatenation's.
struct Destination {
  ir::NodeId node;
  BufferId buffer;
  int64_t first_channel = 0;
};

/// A plan under construction, and where each node's value is kept so far.
class PlanBuilder {
 public:
  PlanBuilder(const ir::Spec& spec, Plan& plan);

  [[nodiscard]] const ir::Spec& spec() const { return spec_; }
  [[nodiscard]] Plan& plan() const { return plan_; }
  [[nodiscard]] const ir::Graph& graph() const { return plan_.graph; }
  [[nodiscard]] const Buffer& buffer(BufferId id) const { return plan_.buffers[id]; }

  /// Gives a temporary or a constant its index.
  BufferId add(Buffer buffer);
  /// Where later steps will read `node`, once `publish` is called: its output, or a new temporary.
  BufferId destination_of(ir::NodeId node);
  /// The place of the concatenation's operand `index`.
  Destination part_of(ir::NodeId concat, size_t index);
  /// A reduction's partial results, once a tile kernel has been planned that gathers them.
  std::map<ir::NodeId, BufferId> partials;
  void publish(BufferId id) { kept_in_[buffer(id).node] = id; }
  /// Empty for a node that a kernel has to compute itself. A node known at bind time gets its buffer here.
  std::optional<BufferId> find(ir::NodeId node);
  /// Like `find`, but makes no buffer.
  [[nodiscard]] const Buffer* kept(ir::NodeId node) const;

  /// What evaluating a node takes, down to the buffers that hold its operands.
  struct Sources {
    /// The largest comes first.
    std::vector<BufferId> buffers;
    double cost = 0;
  };
  [[nodiscard]] Sources sources_of(const std::vector<ir::NodeId>& nodes,
                                   const std::vector<ir::NodeId>& given = {}) const;

  /// The type of an index up to `count`. With dims, a narrow one becomes a constraint.
  std::string index_type(const Size& count);

 private:
  const ir::Spec& spec_;
  Plan& plan_;
  std::map<ir::NodeId, BufferId> kept_in_, destinations_;
  /// Nodes that a convolution reads, at once or through pointwise ops.
  std::vector<bool> feeds_convolution_;
  /// Nodes that stem from a reduction and have not been broadcast back.
  std::vector<bool> is_statistic_;
};

}  // namespace upfuse::compiler
