#include "tests/support/random_video.h"

#include "ir/text.h"
#include "tests/support/draws.h"

namespace upfuse::test {
namespace {

class Video {
 public:
  explicit Video(uint64_t seed) : draws_(seed), seed_(seed) {}

  Trial trial() {
    const bool is_open = draws_.chance(35);
    const int64_t frames = draws_.between(1, 3);
    batch_ = draws_.between(1, 2);
    height_ = draws_.between(2, 5);
    width_ = draws_.between(2, 6);
    frames_ = is_open ? "t" : str(frames);
    const std::string input = shape();
    convolve(channels_);
    for (int64_t left = draws_.between(1, 2); left > 0; --left) add_block();
    const char* const dtype = draws_.pick({"bfloat16", "float16", "float32"});
    const char* const layout = draws_.pick({"channels_last", "contiguous"});
    return {str("{dtype: ", dtype, ", layout: ", layout, is_open ? str(", dims: {t: ", frames, "}") : "",
                ", inputs: {x: ", input, "}, ops: [", join(ops_), "]}"),
            draws_.pick({"tma", "tma", "wgmma", "cudnn"}), seed_,
            is_open ? std::vector<Ints>{{frames}, {1}, {4}} : std::vector<Ints>()};
  }

 private:
  [[nodiscard]] std::string shape() const {
    return str("[", batch_, ", ", channels_, ", ", frames_, ", ", plane(), "]");
  }
  [[nodiscard]] std::string plane() const { return str(height_, ", ", width_); }

  /// Returns the result's name.
  std::string add(const std::string& op, const std::string& arguments) {
    ops_.push_back(str(op, ": {name: v", ops_.size(), arguments.empty() ? "" : ", ", arguments, "}"));
    return last();
  }
  [[nodiscard]] std::string last() const { return str("v", ops_.size() - 1); }

  /// It keeps the frames, by one of the ways to add two.
  void convolve(int64_t outputs) {
    const int64_t way = ops_.empty() ? 0 : draws_.between(0, 3), before = draws_.between(0, 2);
    const std::string own = last();
    if (way < 2)
      add("pad", str("pad: [0, 0, 0, 0, ", before, ", ", 2 - before, "], mode: ", way == 0 ? "constant" : "replicate"));
    if (way >= 2) {
      const std::string first = add("slice", "dim: 2, end: 1");
      const std::string other = way == 2 ? first : add("tanh", "");
      add("cat",
          str("inputs: [", before == 0 ? str(own, ", ", other) : str(other, ", ", own), ", ", first, "], dim: 2"));
    }
    add("conv", str("out_channels: ", outputs, ", kernel_size: 3, padding: [0, 1, 1]"));
    channels_ = outputs;
  }

  void add_block() {
    switch (draws_.between(0, 5)) {
      case 0: return work_on_pictures();
      case 1: return shuffle();
      case 2: interleave(); return work_on_pictures();
      case 3: return modulate();
      case 4: return enlarge_in_pieces();
      default: add(draws_.pick({"rms_norm", "layer_norm"}), "dim: 1"); return convolve(channels_);
    }
  }

  void work_on_pictures() {
    add("permute", "dims: [0, 2, 1, 3, 4]");
    const std::string all =
        add("reshape", str("shape: [", batch_, " * (", frames_, "), ", channels_, ", ", plane(), "]"));
    const bool enlarges = draws_.chance(50);
    if (draws_.chance(40)) add("group_norm", "num_groups: 2");
    if (enlarges) add("interpolate", "scale_factor: 2"), height_ *= 2, width_ *= 2;
    add(draws_.pick({"conv", "conv_transpose"}), str("out_channels: ", channels_, ", kernel_size: 3, padding: 1"));
    if (draws_.chance(40)) add("softmax", str("dim: ", draws_.between(0, 3)));
    if (!enlarges) add("add", "other: " + all);
    add("reshape", str("shape: [", batch_, ", ", frames_, ", ", channels_, ", ", plane(), "]"));
    add("permute", "dims: [0, 2, 1, 3, 4]");
  }

  void shuffle() {
    const int64_t channels = channels_, factor = draws_.between(2, 3), dropped = draws_.between(0, factor - 1);
    convolve(channels * factor * 2);
    add("reshape", str("shape: [", batch_, ", ", channels, ", ", factor, ", 2, ", frames_, ", ", plane(), "]"));
    add("permute", "dims: [0, 1, 4, 2, 5, 6, 3]");
    channels_ = channels, width_ *= 2, frames_ = str(factor, " * (", frames_, ")");
    add("reshape", "shape: " + shape());
    add("slice", str("dim: 2, start: ", dropped));
    frames_ = str(frames_, " - ", dropped);
  }

  void interleave() {
    const int64_t channels = channels_;
    convolve(2 * channels);
    const std::string both = last();
    std::vector<std::string> halves;
    for (const int64_t start : draws_.chance(70) ? Ints{0, channels} : Ints{channels, 0}) {
      add("slice", str("input: ", both, ", dim: 1, start: ", start, ", end: ", start + channels));
      halves.push_back(add("reshape", str("shape: [", batch_, ", ", channels, ", ", frames_, ", 1, ", plane(), "]")));
    }
    add("cat", str("inputs: [", join(halves), "], dim: 3"));
    channels_ = channels, frames_ = str("2 * (", frames_, ")");
    add("reshape", "shape: " + shape());
  }

  /// The pieces may or may not continue each other.
  void enlarge_in_pieces() {
    const int64_t factor = draws_.between(1, 3), space = draws_.between(1, 2), before = draws_.between(0, 3);
    const int64_t first = draws_.chance(70) ? 1 : draws_.between(1, 3), after = draws_.between(before == 3 ? 0 : 1, 2);
    const int64_t start = draws_.chance(80) ? 1 : 0;
    const auto enlarged = [&](const std::string& slice, int64_t times) {
      add("slice", slice);
      return add("interpolate", str("scale_factor: [", times, ", ", space, ", ", space, "]"));
    };
    add("pad", "pad: [0, 0, 0, 0, 1, 1]");
    const std::string all = add("conv", str("out_channels: ", channels_, ", kernel_size: [2, 1, 1]"));
    const std::string head = enlarged("dim: 2, end: 1", first);
    add("cat",
        str("inputs: [", head, ", ", enlarged(str("input: ", all, ", dim: 2, start: ", start), factor), "], dim: 2"));
    add("pad", str("pad: [1, 1, 1, 1, ", before, ", ", after, "], mode: replicate"));
    add("conv", str("out_channels: ", channels_, ", kernel_size: 3"));
    height_ *= space, width_ *= space;
    frames_ = str(factor, " * (", frames_, ") + ", factor * (1 - start) + first + before + after, " - 2");
  }

  void modulate() {
    const std::string own = last();
    add("interpolate", str("input: x, size: [", frames_, ", ", 2 * height_, ", ", width_, "]"));
    const std::string scale = add("conv", str("out_channels: ", channels_, ", kernel_size: 1"));
    add("interpolate", str("input: ", own, ", scale_factor: [1, 2, 1]"));
    add("mul", "other: " + scale);
    height_ *= 2;
  }

  Draws draws_;
  uint64_t seed_;
  int64_t batch_ = 1, channels_ = 8, height_ = 1, width_ = 1;
  /// A formula.
  std::string frames_;
  std::vector<std::string> ops_;
};

}  // namespace

std::vector<Trial> random_video_trials(uint64_t first_seed, int count) {
  std::vector<Trial> trials;
  trials.reserve(count);
  for (int i = 0; i < count; ++i) trials.push_back(Video(first_seed + i).trial());
  return trials;
}

}  // namespace upfuse::test
