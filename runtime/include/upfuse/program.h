#pragma once

#include "upfuse/options.h"
#include "upfuse/spec.h"

namespace upfuse {

namespace compiler {
struct Plan;
}

struct SourceFile {
  std::string name, text;
};

/// What the compiler makes of a spec, to look at. Needs no GPU.
class UPFUSE_API Program {
 public:
  /// For a typical card of `architecture`.
  explicit Program(const Spec& spec, const Options& options = {}, const std::string& architecture = "sm_90");
  /// The same with the schedules that an untuned build takes: it runs NVRTC, to avoid those that spill registers.
  static Program compiled(const Spec& spec, const Options& options = {}, const std::string& architecture = "sm_90");

  /// The graph of primitives after all passes.
  [[nodiscard]] std::string ir() const;
  /// A table of the steps, then each kernel with its schedule and why its fusion stopped, then the buffers.
  [[nodiscard]] std::string plan() const;
  /// The plan with each kernel's registers, for which it runs NVRTC.
  [[nodiscard]] std::string explain() const;
  /// The graph with its fusion groups, for Graphviz.
  [[nodiscard]] std::string dot() const;
  /// False if it leaves all its convolutions to cuDNN.
  [[nodiscard]] bool generates_convolutions() const;
  /// One file for each distinct kernel that a run launches.
  [[nodiscard]] std::vector<SourceFile> sources() const;
  /// These two run NVRTC.
  [[nodiscard]] std::vector<SourceFile> ptx() const;
  [[nodiscard]] std::vector<SourceFile> cubins() const;

  /// The files that the sources include.
  static std::vector<SourceFile> headers();

 private:
  friend class Pipeline;
  explicit Program(std::shared_ptr<const compiler::Plan> plan) : plan_(std::move(plan)) {}

  std::shared_ptr<const compiler::Plan> plan_;
  /// Only `watch`, which also follows the methods that run NVRTC.
  Options options_;
};

/// How many kernels this process has compiled because no cache had them.
UPFUSE_API std::int64_t compilation_count();

}  // namespace upfuse
