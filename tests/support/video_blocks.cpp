#include "tests/support/video_blocks.h"

#include "ir/text.h"

namespace upfuse::test {

std::string VideoBlock::spec(const std::string& dtype) const {
  return str("{dtype: &dtype ", dtype, ", layout: channels_last, ", keys, ", ops: [", ops, "]}");
}

std::vector<VideoBlock> video_blocks() {
  const std::string mix = "conv: {out_channels: 16, kernel_size: 1}, ";
  const std::string causal = "conv: {out_channels: 16, kernel_size: 3, padding: [0, 1, 1]}";
  const std::string norm = "rms_norm: 1, silu: {name: new}, ";
  const std::string as_batch = "permute: [0, 2, 1, 3, 4], reshape: ";
  constexpr int64_t kPair = 16L * 16, kFrame = 6L * 9, kLargeFrame = 24L * 22;
  return {
      // Cached frames come first, and only those for the next step are copied.
      {"dims: {t: 3}, inputs: {x: [2, 16, t, 6, 9], old: [2, 16, 2, 6, 9]}, outputs: [y, next]",
       mix + norm + "cat: {name: all, inputs: [old, new], dim: 2}, " + causal +
           ", relu: {name: y}, slice: {name: next, input: all, dim: 2, start: -2}",
       {{3}, {1}, {4}},
       kPair * kFrame * 2 * 3 * (1 + 27),
       kFrame * 2 * 16 * 2},
      // The first and the last frame are repeated, and beyond those come zeros.
      {"dims: {t: 3}, inputs: {x: [1, 16, t, 6, 9]}",
       mix + norm +
           "pad: {pad: [0, 0, 0, 0, 2, 1], mode: replicate}, conv: {out_channels: 16, kernel_size: 3, padding: 1}",
       {{3}, {1}},
       kPair * kFrame * (3 + 6 * 27),
       0},
      // Only the new frame needs a pass.
      {"inputs: {x: [1, 16, 1, 6, 9], old: [1, 16, 3, 6, 9]}",
       "tanh: {name: new}, slice: {name: last, input: old, dim: 2, start: 1}, cat: {inputs: [last, new], dim: 2}, " +
           causal,
       {},
       kPair * kFrame * 27,
       kFrame * 16},
      // Of three taps, one meets the frame; or all meet the same one.
      {"inputs: {x: [1, 16, 1, 6, 9]}", "pad: [0, 0, 0, 0, 2, 0], " + causal, {}, kPair * kFrame * 9, 0},
      {"inputs: {x: [1, 16, 1, 6, 9]}",
       "pad: {pad: [0, 0, 0, 0, 2, 0], mode: replicate}, " + causal,
       {},
       kPair * kFrame * 9,
       0},
      // Halves become alternate frames, which are enlarged as a batch of pictures.
      {"dims: {n: 2}, inputs: {x: [n, 16, 2, 6, 9]}",
       "conv: {out_channels: 32, kernel_size: 1}, reshape: {name: both, shape: [n, 2, 16, 2, 6, 9]}, slice: {dim: 1, "
       "end: 1}, reshape: {name: a, shape: [n, 16, 2, 1, 6, 9]}, slice: {input: both, dim: 1, start: 1}, reshape: "
       "{name: b, shape: [n, 16, 2, 1, 6, 9]}, cat: {inputs: [a, b], dim: 3}, reshape: [n, 16, 4, 6, 9], " +
           as_batch +
           "[4 * n, 16, 6, 9], to: float32, interpolate: {scale_factor: 2}, to: *dtype , conv: {out_channels: 16, "
           "kernel_size: 3, padding: 1}, rms_norm: 1, reshape: [n, 4, 16, 12, 18], permute: [0, 2, 1, 3, 4], silu",
       {{2}, {1}, {3}},
       kPair * kFrame * 8 * (1 + 4 * 4),
       0},
      // Channels become pixels and frames, of which the first is dropped.
      {"dims: {t: 3}, inputs: {x: [1, 16, t, 6, 9]}",
       "pad: {pad: [0, 0, 0, 0, 1, 1], mode: replicate}, conv: {out_channels: 128, kernel_size: 3, padding: [0, 1, "
       "1]}, reshape: [1, 16, 2, 2, 2, t, 6, 9], permute: [0, 1, 5, 2, 6, 3, 7, 4], reshape: [1, 16, 2 * t, 12, 18], "
       "slice: {dim: 2, start: 1}, rms_norm: 1",
       {{3}, {1}, {2}},
       kPair * kFrame * 4 * 5 * 27,
       0},
      // The first frame is enlarged apart from the others, and only in space. Only the small input is padded.
      {"dims: {t: 3}, inputs: {x: [1, 16, t, 6, 9]}",
       "slice: {dim: 2, end: 1}, interpolate: {name: first, scale_factor: [1, 2, 2]}, slice: {input: x, dim: 2, start: "
       "1}, interpolate: {name: rest, scale_factor: 2}, cat: {inputs: [first, rest], dim: 2}, pad: {pad: [1, 1, 1, 1, "
       "2, 0], mode: replicate}, conv: {out_channels: 16, kernel_size: 3}",
       {{3}, {2}, {5}},
       kPair * kFrame * 4 * 5 * 8,
       16L * 4 * 8 * 11},
      // A small tensor modulates a norm, and its first frame is not repeated.
      {"inputs: {x: [1, 16, 3, 24, 22], z: [1, 16, 2, 12, 11]}, outputs: [y, out]",
       "slice: {input: z, dim: 2, end: 1}, interpolate: {name: a, size: [1, 24, 22]}, slice: {input: z, dim: 2, start: "
       "1}, interpolate: {name: b, size: [2, 24, 22]}, cat: {name: large, inputs: [a, b], dim: 2}, conv: {name: scale, "
       "out_channels: 16, kernel_size: 1}, conv: {name: shift, input: large, out_channels: 16, kernel_size: 1}, conv: "
       "{name: y, input: x, out_channels: 16, kernel_size: 1}, group_norm: 4, mul: scale, add: {name: out, other: "
       "shift}",
       {},
       kPair * kLargeFrame * 4,
       3 * kLargeFrame * 16 + 4},
      // An encoder's shortcut averages pairs of pixels.
      {"inputs: {x: [2, 16, 12, 18]}",
       "conv: {name: down, out_channels: 32, kernel_size: 3, stride: 2, padding: 1}, pixel_unshuffle: {input: x, "
       "downscale_factor: 2}, "
       "reshape: [2, 32, 2, 6, 9], mean: {dim: 2}, add: down",
       {},
       kPair * kFrame * 2 * 2 * 9,
       0},
      // Each frame has its own statistics, which the convolution leaves.
      {"dims: {t: 3}, inputs: {x: [2, 16, t, 24, 22]}, outputs: [y, z]",
       "conv: {name: y, out_channels: 16, kernel_size: 1}, " + as_batch +
           "[2 * t, 16, 24, 22], group_norm: 8, silu, reshape: [2, t, 16, 24, 22], permute: {name: z, dims: [0, 2, 1, "
           "3, 4]}",
       {{3}, {1}, {2}},
       kPair * kLargeFrame * 6,
       6 * (kLargeFrame * 16 + 8)},
      // An epilogue and a kernel of rows store inside the padded tensor.
      {"dims: {t: 3, h: 128, w: 128}, inputs: {x: [1, 128, t, h, w]}",
       "rms_norm: 1, pad: {pad: [1, 1, 1, 1, 2, 0], mode: replicate}, conv: {name: a, out_channels: 128, kernel_size: "
       "[3, 1, 1]}, relu: {name: b}, pad: {pad: [2, 0, 1, 1, 0, 0], mode: reflect}, conv: {out_channels: 128, "
       "kernel_size: [1, 3, 3]}, add: b",
       {{1, 3, 5}, {2, 1, 9}},
       128L * 128 * 3 * 130 * 130 * (3 + 9),
       128L * (5 * 130 * 130 + 3 * (132 * 132 - 130 * 130))},
  };
}

std::vector<Trial> video_trials(int schedules) {
  constexpr std::array kTypes{"bfloat16", "float32", "float16"};
  std::vector<Trial> trials;
  for (const VideoBlock& block : video_blocks()) {
    for (const char* route : {"tma orientation=channels", "tma orientation=cells", "mma"}) {
      for (int i = 0; i < schedules; ++i) {
        const char* const dtype = kTypes[trials.size() / kTypes.size() % kTypes.size()];
        trials.push_back({block.spec(dtype), route, trials.size() + setting("UPFUSE_SEED", 1), block.dims});
      }
    }
  }
  return trials;
}

}  // namespace upfuse::test
