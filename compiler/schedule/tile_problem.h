#pragma once

// What a tile kernel must do, with nothing of how. All shapes have three spatial axes here.

#include "compiler/fusion.h"

namespace upfuse::compiler {

using Extents = std::array<Size, 3>;

struct TileStore {
  Level level;
  Layout layout;
  DType dtype;
};

struct TileProblem {
  /// Without a convolution the kernel loads its tile, and `axes` are the identity.
  bool convolves = false;
  std::array<ir::ConvAxis, 3> axes;
  Size batch;
  Extents input, output;
  int64_t groups = 1, group_inputs = 1, group_outputs = 1;

  DType dtype = DType::Float32;
  bool allows_tensor_cores = true;
  /// How many channels of the input one load can bring: above 1 only if it is channels-last.
  int64_t input_vector = 1;
  bool input_channels_last = false;

  /// A job must hold whole boxes of this size, and all channels if `reduces_channels`.
  Triple pool{1, 1, 1};
  bool reduces_channels = false;
  /// The first is the largest.
  std::vector<TileStore> stores;

  /// Instructions per element of the input and of the convolution's output.
  double prologue_cost = 0, epilogue_cost = 0;
  /// All that the kernel reads and writes, and the part of it that the epilogue reads.
  double bytes = 0, epilogue_bytes = 0;

  [[nodiscard]] int64_t channels() const { return groups * group_outputs; }
  [[nodiscard]] double output_elements() const {
    return static_cast<double>((batch * output[0] * output[1] * output[2]).hint() * channels());
  }
  [[nodiscard]] double multiplies() const {
    double taps = 1;
    for (const ir::ConvAxis& axis : axes) taps *= static_cast<double>(axis.kernel) / static_cast<double>(axis.up);
    return convolves ? output_elements() * static_cast<double>(group_inputs) * taps : 0;
  }
};

}  // namespace upfuse::compiler
