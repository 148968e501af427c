#pragma once

// How a bundle of format 1 makes its constants on the host. Stored files fix what these types mean.

#include "ir/graph/graph.h"

namespace upfuse::runtime::format1 {

struct Weight {
  std::string name;
};

struct Reindex {
  /// Reads the coordinate of the result's axis `from`, or else 0, divided by `divisor`, plus `offset`.
  struct Axis {
    int from = -1;
    Size offset = 0;
    int64_t divisor = 1;
    bool may_leave = false, leaves_gaps = false;
  };
  std::vector<Axis> axes;
  ir::Boundary boundary = ir::Boundary::Constant;
  float fill = 0;
};

struct Node {
  std::variant<ir::Constant, Weight, ir::Pointwise, ir::Convolution, Reindex> detail;
  std::vector<int> operands;
  Shape shape;
};

/// The order in which a convolution's step wants its weights.
struct Packing {
  enum Kind { Cudnn, Fma, TensorCore };
  Kind kind = Cudnn;
  int64_t channel_tiles = 0, tile_channels = 0, lanes = 0, channel_run = 0;
  bool mixes_groups = false;
  int64_t chunks = 0, chunk_units = 0;
  /// For each pass and each of its products, the tap of each slot, or -1 for zeros.
  std::vector<std::vector<Ints>> taps = {};
};

struct Constant {
  int node;
  std::optional<Packing> packing;
  TensorInfo info;
  int64_t offset;
};

struct Recipe {
  /// Operands come first.
  std::vector<Node> nodes;
  std::vector<Constant> constants = {};
  int64_t bytes = 0;

  /// The memory of all constants.
  std::vector<char> operator()(const Tensors& weights) const;
};

}  // namespace upfuse::runtime::format1
