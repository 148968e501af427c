#pragma once

// Writes the ops after a convolution in the steps of epilogue.cuh, for any kind of job.

#include "compiler/codegen/expression.h"
#include "compiler/problem/tile_problem.h"

namespace upfuse::compiler {

/// The sizes of the convolution's result, which every job reads.
void write_sizes(Code& code, const TileProblem& problem);

/// Where a value goes.
struct Sink {
  enum Kind { Direct, Staged, Other, Reduction };
  Kind kind;
  ir::NodeId value;
  /// Up to its last argument, which is the value.
  std::string call;
};

class EpilogueWriter {
 public:
  /// It declares the levels, with the length of their vector accesses along w.
  explicit EpilogueWriter(
      KernelWriter& writer, std::function<int64_t(const Level&)> vector_along_w = [](const Level&) { return 1; });

  [[nodiscard]] std::string level_name(ir::NodeId id) const;
  /// The level and the Destination of a store of that result, in vectors of these lengths by its layout.
  [[nodiscard]] std::string destination(size_t result, int64_t along_channels, int64_t along_w) const;
  Sink direct_store(size_t result, int64_t along_channels, int64_t along_w);
  Sink partial_reduction(const PartialReduction& reduction, size_t index, BufferId partials);

  /// The statements that compute `members` from the `given` values, among them their `source`, and fill the sinks. A
  /// thread's channels come in runs of `channel_run`.
  void write(ir::NodeId source, const std::vector<ir::NodeId>& members, Expression::Held given,
             const std::vector<Sink>& sinks, int64_t channel_run);
  /// The function `epilogue(job, source)` for the whole group. It starts by loading the `copied` operands.
  void write_function(const char* source, const std::vector<Sink>& sinks, int64_t channel_run,
                      const std::vector<ir::NodeId>& copied = {});

 private:
  [[nodiscard]] Level level_of(ir::NodeId id) const;
  [[nodiscard]] bool loads_tensor(ir::NodeId id) const;
  [[nodiscard]] bool reads_reduced(ir::NodeId id) const;
  [[nodiscard]] bool loads_early(ir::NodeId member) const;
  [[nodiscard]] std::set<ir::NodeId> choose_held(const std::vector<ir::NodeId>& members) const;
  /// Also notes that the value lies in that fragment.
  std::string element_of(ir::NodeId id, const std::string& fragment);
  void pass_value(const std::string& call, ir::NodeId id, bool is_stored, bool is_staged = false);
  void write_step(ir::NodeId id);

  KernelWriter& writer_;
  const KernelProblem& problem_;
  const ir::Graph& graph_;
  std::function<int64_t(const Level&)> vector_along_w_;
  std::vector<Level> levels_;
  /// The op that the last comment named.
  const ir::Origin* commented_ = nullptr;
  // Of the current `write`. `own_` has the source and the members, and `rounded_` those that have had a step.
  std::set<ir::NodeId> own_, rounded_;
  Expression::Held held_;
  std::map<ir::NodeId, std::string> fragments_;
  std::vector<Sink> sinks_;
  int64_t channel_run_ = 1;
};

}  // namespace upfuse::compiler
