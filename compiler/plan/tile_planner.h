#pragma once

#include "compiler/emit/emitters.h"
#include "compiler/planner.h"

namespace upfuse::compiler {

/// Chooses the route and the schedule of each convolution, and adds its steps.
class TilePlanner {
 public:
  TilePlanner(PlanBuilder& builder, const PlanOptions& options) : builder_(builder), options_(options) {}

  void plan_convolution(const Group& group, std::vector<BufferId> targets);
  /// A map kernel, or a tile kernel where the node changes layout on the way.
  void plan_map(BufferId target);

 private:
  struct Decision {
    std::optional<TileSchedule> schedule;
    /// The layout that cuDNN works in, if it is chosen.
    std::optional<Layout> cudnn;
  };

  /// The problem of loading the group's anchor from `source`, or from wherever its operands are.
  [[nodiscard]] TileProblem loading_problem(const Group& group, const std::vector<BufferId>& targets,
                                            std::optional<BufferId> source) const;
  [[nodiscard]] TileProblem convolving_problem(const Group& group, const std::vector<BufferId>& targets) const;
  [[nodiscard]] double bytes_of(const std::vector<BufferId>& ids) const { return builder_.plan().bytes_of(ids); }
  void describe_input(TileProblem& problem, const PlanBuilder::Sources& sources) const;

  Decision decide(const std::string& key, const TileProblem& problem, const ir::Node* conv);
  void add_tile_step(const TileKernel& kernel);
  void plan_cudnn(const Group& group, const std::vector<BufferId>& targets, const TileProblem& problem, Layout layout);

  PlanBuilder& builder_;
  const PlanOptions& options_;
};

}  // namespace upfuse::compiler
