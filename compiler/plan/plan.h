#pragma once

// A plan is data: the buffers, and the steps that fill them.

#include "compiler/target.h"
#include "ir/graph/graph.h"

namespace upfuse::compiler {

/// An index into Plan::buffers.
using BufferId = int;

/// The order in which a convolution's step wants its weights.
struct Packing {
  enum Kind { Cudnn, Fma, TensorCore };
  Kind kind;
  int64_t channel_tiles = 0, tile_channels = 0, lanes = 0, channel_run = 0;
  bool mixes_groups = false;
  int64_t chunks = 0, chunk_units = 0;
  /// For each pass and each of its products, the tap of each slot, or -1 for zeros.
  std::vector<std::vector<Ints>> taps = {};
};

struct Buffer {
  enum Role { Input, Output, Constant, Temporary };
  Role role;
  /// Among the spec's inputs or outputs, and otherwise the buffer's own id.
  int index;
  ir::NodeId node;
  Shape shape;
  DType dtype;
  Layout layout;
  /// Set for the weights of the convolution `node`.
  std::optional<Packing> packing = {};
  /// Above 1 for a reducer's partial results.
  int64_t floats_per_element = 1;
  /// A temporary lies at `offset` in the workspace, or else in an output that is not yet written.
  Size offset = 0;
  std::optional<BufferId> borrowed_output = {};

  [[nodiscard]] std::string name() const;
  [[nodiscard]] Size bytes() const;
};

/// Its one argument is a struct of the step's buffer addresses followed by the dims, 8 bytes each.
struct Kernel {
  std::string entry, source;
  Size blocks;
  int64_t threads = 0, shared_bytes = 0;
  /// If not 0, warps trade registers, and the kernel would hang unless compiled to start with this many.
  int64_t required_registers = 0;
};

/// The step's buffers are the input, the weights and the output.
struct CudnnCall {
  bool transposed;
  Ints stride, padding, dilation;
  bool allows_tensor_cores;
};

struct Step {
  std::variant<Kernel, CudnnCall> work;
  std::vector<BufferId> buffers;
  std::vector<BufferId> writes;
  /// Buffers that are read only at the place that is being written, so the two may be one.
  std::vector<BufferId> overwritable = {};
  std::string ops = {};
  /// The schedule, and why fusion stopped.
  std::vector<std::string> notes = {};
  double multiplies = 0;
  /// What a kernel computes, for the drawing. Bundles do not keep it.
  std::vector<ir::NodeId> nodes = {};

  /// What runs it, and its ops.
  [[nodiscard]] std::string title() const;
};

/// A decision that the tuner may revisit.
struct Choice {
  struct Candidate {
    std::string schedule;
    double seconds;
  };
  std::string key, taken;
  /// Filled only when PlanOptions::lists_candidates is set.
  std::vector<Candidate> candidates = {};
};

struct Plan {
  Target target;
  ir::Graph graph;
  std::vector<Buffer> buffers = {};
  std::vector<Step> steps = {};
  Size workspace_bytes = 0;
  /// On the dims, beyond the spec's own.
  std::vector<Constraint> constraints = {};
  std::vector<std::string> rewrites = {};
  std::vector<Choice> choices = {};

  /// At the dims that the spec tunes for.
  [[nodiscard]] double bytes_of(const std::vector<BufferId>& ids) const;
};

/// Buffers start on multiples of this in the workspace.
constexpr int64_t kBufferAlignment = 256;

/// What `upfuse emit --stage plan` prints.
std::string describe(const Plan& plan);

/// Places the temporaries, so that those which are never needed together share memory.
void plan_memory(Plan& plan);

/// The device image of a constant buffer, from the spec's weights.
std::vector<char> bind_constant(const ir::Spec& spec, const Plan& plan, const Buffer& buffer, const Tensors& weights);

}  // namespace upfuse::compiler
