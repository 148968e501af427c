#pragma once

// What the compiler sees: a graph of a few primitives. It holds no text of the user's.

#include <map>
#include <unordered_map>

#include "ir/spec/spec.h"

namespace upfuse::ir {

/// An index into Graph::nodes. Operands come before their users.
using NodeId = int;

/// The spec's input or weight `value`.
struct Argument {
  ValueId value;
  bool is_weight;
};

struct Constant {
  float value;
};

/// A size that depends on dims, as a scalar.
struct Extent {
  Size size;
};

/// Operands broadcast.
struct Pointwise {
  const Function* function;
};

/// Input i and tap k feed output o where `down * o + shift == up * i + dilation * k`.
/// A transposed convolution has `down` 1; an ordinary one has `up` 1 and a negative dilation.
struct ConvAxis {
  int64_t kernel = 1, up = 1, down = 1, dilation = 1, shift = 0;
  /// Empty, or for each tap the share that it takes of each tap of the stored weight.
  std::vector<std::vector<float>> mix = {};
};

/// `convolve(input, weight * scale) + bias`, with scale and bias per output channel and known at bind time.
struct Convolution {
  enum Operand { Input, Weight, Scale, Bias };
  std::vector<ConvAxis> axes;
  int64_t groups;
  /// The weight is [Cin, Cout / groups, k...], and otherwise [Cout, Cin / groups, k...].
  bool transposed;
  /// A pass has changed its axes, to a geometry that only generated kernels run.
  bool reshaped = false;
  /// It computes again what an equal node has computed.
  bool repeats = false;
};

enum class Reducer {
  Sum,
  Max,
  Min,
  Moments,  ///< field 0 is the mean and field 1 the variance
  ExpSum,   ///< field 0 is the maximum and field 1 the sum of exp(x - maximum)
};

/// Reduced axes keep size 1.
struct Reduce {
  Reducer reducer;
  std::vector<int> axes;
  /// Above 1, axis 1 is also reduced, in blocks of this many channels.
  int64_t channel_block = 1;
  int field = 0;
};

/// A pool over the spatial axes.
struct Window {
  PoolOp pool;
};

/// Reads its operand at other coordinates: slices, pads, repeats, and adds or drops axes of size 1.
struct Reindex {
  /// The operand's coordinate along one axis is `result[from] / divisor + offset`, or `offset` when `from` is -1.
  struct Axis {
    int from;
    Size offset = 0;
    int64_t divisor = 1;
    bool may_leave = false;
    /// Coordinates that are no multiple of `divisor` read `fill`, and do not repeat the one before.
    bool leaves_gaps = false;
  };
  std::vector<Axis> axes;
  Boundary boundary = Boundary::Constant;
  float fill = 0;
};

struct Concat {
  int axis;
};

struct Node {
  using Detail = std::variant<Argument, Constant, Extent, Pointwise, Convolution, Reduce, Window, Reindex, Concat>;
  Detail detail;
  std::vector<NodeId> operands;
  Shape shape;
  /// The host can compute it from the weights alone.
  bool known_at_bind = false;

  template <class Kind>
  [[nodiscard]] const Kind* as() const {
    return std::get_if<Kind>(&detail);
  }
  [[nodiscard]] bool is(std::string_view function) const;
  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
};

class Graph {
 public:
  std::vector<NodeId> outputs;

  [[nodiscard]] const Node& operator[](NodeId id) const { return nodes_[id]; }
  [[nodiscard]] NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  /// For each node, the nodes that read it.
  [[nodiscard]] std::vector<std::vector<NodeId>> users() const;
  [[nodiscard]] std::optional<float> constant_value(NodeId id) const;

  /// Returns the existing node if there is an equal one.
  NodeId add(Node node);
  NodeId constant(float value);
  NodeId extent(const Size& size);
  NodeId apply(std::string_view function, const std::vector<NodeId>& operands);
  NodeId reduce(NodeId input, const Reduce& reduce);
  /// The box of `shape` that starts at `offsets`.
  NodeId crop(NodeId input, const Shape& offsets, const Shape& shape);
  /// Gives `input` the shape `shape`, which differs from its own only in axes of size 1.
  NodeId reshape(NodeId input, const Shape& shape);

 private:
  std::vector<Node> nodes_;
  std::unordered_map<std::string, NodeId> ids_;
};

/// The node as one line of `upfuse emit --stage ir`.
std::string describe(const Node& node);
std::string describe(const Graph& graph);
/// A word or two for the kind of node: "mish", "max over [1]".
std::string title(const Node& node);

/// Throws std::logic_error if a node's operands or shape do not fit its kind.
void verify(const Graph& graph);

}  // namespace upfuse::ir
