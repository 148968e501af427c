#pragma once

#include "compiler/plan/plan.h"

namespace upfuse::compiler {

/// Adds the steps that make constants from weights. They all launch packing_kernel.cuh, each with a table of its own.
class Packer {
 public:
  explicit Packer(Plan& plan) : plan_(plan) {}

  void copy(BufferId weight, BufferId constant);
  /// Also gives the constant its shape.
  void pack(const Filters& filters, const Packing& packing, BufferId constant);

 private:
  void add_step(const Filters& filters, const Packing& packing, BufferId constant);

  Plan& plan_;
  std::map<Ints, BufferId> tables_;
};

}  // namespace upfuse::compiler
