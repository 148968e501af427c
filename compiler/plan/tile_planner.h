#pragma once

#include "compiler/emit/emitters.h"
#include "compiler/planner.h"

namespace upfuse::compiler {

/// Chooses the route and the schedule of each convolution, and adds its steps.
class TilePlanner {
 public:
  TilePlanner(PlanBuilder& builder, const PlanOptions& options) : builder_(builder), options_(options) {}

  void plan_convolution(const Group& group, std::vector<Destination> targets);
  /// A map kernel, or a tile kernel where the node changes layout on the way.
  void plan_map(const Destination& target);
  /// The time that the group's convolution takes if it stores nothing.
  [[nodiscard]] double seconds_without_stores(const Group& group) const;

 private:
  struct Decision {
    std::optional<TileSchedule> schedule;
    /// The layout that cuDNN works in, if it is chosen.
    std::optional<Layout> cudnn;
  };

  /// The problem of loading the group's anchor from `source`, or from wherever its operands are.
  [[nodiscard]] TileProblem loading_problem(const Group& group, const std::vector<Destination>& targets,
                                            std::optional<BufferId> source) const;
  [[nodiscard]] TileProblem convolving_problem(const Group& group, const std::vector<Destination>& targets) const;
  [[nodiscard]] double bytes_of(const std::vector<BufferId>& ids) const { return builder_.plan().bytes_of(ids); }
  [[nodiscard]] double bytes_of(const Destination& target) const;
  void describe_input(TileProblem& problem, const PlanBuilder::Sources& sources) const;

  Decision decide(const std::string& key, const TileProblem& problem, const ir::Node* conv);
  void add_tile_step(const TileKernel& kernel);
  void plan_cudnn(const Group& group, const std::vector<Destination>& targets, const TileProblem& problem,
                  Layout layout);

  PlanBuilder& builder_;
  const PlanOptions& options_;
};

}  // namespace upfuse::compiler
