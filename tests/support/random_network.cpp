#include "tests/support/random_network.h"

#include "ir/text.h"
#include "tests/support/draws.h"

namespace upfuse::test {
namespace {

/// Longer than all padding and cropping of a network, which a reflection needs.
constexpr int64_t kLeastMirroredLength = 31;

class Network : Draws {
 public:
  using Draws::Draws;

  Trial draw() {
    const char* dtype = pick({"float16", "float32", "float16", "bfloat16"});
    const char* layout = pick({"channels_last", "channels_last", "contiguous"});
    rank_ = pick<int64_t>({1, 1, 1, 2, 2, 3});
    const int64_t inputs = channels_ = width();
    mode_ = pick({"zeros", "zeros", "reflect", "replicate"});
    start();
    for (int64_t count = between(1, 2); count > 0; --count) add_stage();
    if (chance(40)) last_ = activate(convolve(activate(last_), pick({1, 3, 8, 24}), chance(50) ? "padding: 0" : ""));

    const bool may_be_short = mode_ != "reflect" && !shrinks_;
    const int64_t length = between(kLeastMirroredLength, rank_ == 1 ? 900 : 40);
    const std::string planes = rank_ == 1 ? "" : str(rank_ == 3 ? "3, " : "", between(8, 14), ", ");
    const int64_t samples = between(1, 2);
    const bool has_dims = chance(40);
    Trial trial{str("dtype: ", dtype, "\nlayout: ", layout, has_dims ? str("\ndims: {w: ", length, "}") : "",
                    "\ninputs: {x: [", samples, ", ", inputs, ", ", planes, has_dims ? "w" : str(length),
                    "]}\nparams:\n", params_, "ops:\n", ops_, "outputs: [", early_output_, last_, "]\n")};
    if (has_dims)
      trial.dims = {{length}, {may_be_short ? between(1, 5) : kLeastMirroredLength}, {length + between(1, 70)}};
    return trial;
  }

 private:
  int64_t width() { return pick<int64_t>({4, 12, 16, 24, 32, 32, 40, 64}); }

  std::string add(const std::string& op, const std::string& input, const std::string& arguments = "") {
    std::string name = str("v", count_++);
    ops_ += str("  - ", op, ": {name: ", name, ", input: ", input, arguments.empty() ? "" : ", ", arguments, "}\n");
    return name;
  }

  std::string activate(const std::string& x) {
    if (chance(80)) return add(pick({"leaky_relu", "leaky_relu", "relu", "elu", "sigmoid"}), x);
    const std::string alpha = str("alpha", count_);
    Ints shape(rank_ + 1, 1);
    shape[0] = channels_;
    params_ += str("  ", alpha, ": ", bracketed(shape), "\n");
    return add("add", add("pow", add("sin", add("mul", x, "other: " + alpha)), "other: 2"), "other: " + x);
  }

  /// Keeps the size unless `padding` is given. Only a first convolution reads other planes.
  std::string convolve(std::string x, int64_t outputs, const std::string& padding = "", int64_t depth = 1) {
    const int64_t half = rank_ == 1 ? between(0, 3) : between(0, 1);
    const int64_t dilation = padding.empty() ? between(1, rank_ == 1 ? 5 : 2) : 1;
    Ints kernel(rank_, 2 * half + 1);
    Ints margins(rank_, half * dilation);
    if (rank_ == 3) kernel[0] = depth, margins[0] = depth / 2 * dilation;
    std::string rest = padding.empty() ? str("padding: ", bracketed(margins), ", padding_mode: ", mode_) : padding;
    if (padding.empty() && rank_ == 1 && chance(25)) {
      const int64_t before = chance(60) ? 2 * half * dilation : half;
      x = add("pad", x,
              str("pad: [", before, ", ", 2 * half * dilation - before,
                  "], mode: ", mode_ == "zeros" ? "constant" : mode_));
      rest = "padding: 0";
    }
    shrinks_ |= !padding.empty();
    channels_ = outputs;
    return add("conv", x,
               str("out_channels: ", outputs, ", kernel_size: ", bracketed(kernel), ", dilation: ", dilation, ", ",
                   rest, chance(15) ? ", bias: false" : ""));
  }

  void start() {
    if (rank_ == 1 && chance(35)) {
      const auto stride = pick<int64_t>({2, 2, 3, 4});
      const std::string input = activate(last_);
      channels_ = pick<int64_t>({8, 16, 24, 32});
      const int64_t taps = between(1, 3);
      last_ = add("conv_transpose", input,
                  str("out_channels: ", channels_, ", kernel_size: ", taps * stride, ", stride: ", stride,
                      ", padding: ", (taps - 1) * stride / 2));
    } else if (chance(50)) {
      last_ = convolve(last_, width(), "", 3);
    }
  }

  std::string residual_block(const std::string& x) {
    const int64_t channels = channels_;
    std::string y = activate(x);
    if (chance(50)) y = activate(convolve(y, chance(70) ? channels : width()));
    y = convolve(y, channels);
    return add(pick({"add", "add", "add", "maximum"}), y, "other: " + x);
  }

  void add_stage() {
    const std::string input = last_;
    const int64_t branches = between(1, 2);
    for (int64_t branch = 0; branch < branches; ++branch) {
      std::string y = residual_block(input);
      if (chance(40)) y = residual_block(y);
      if (early_output_.empty() && branches > 1 && chance(15)) early_output_ = y + ", ";
      last_ = branch == 0 ? y : add("add", last_, "other: " + y);
    }
    if (branches > 1) last_ = add("div", last_, str("other: ", branches));
  }

  int64_t rank_ = 1, channels_ = 0;
  int count_ = 0;
  bool shrinks_ = false;
  std::string mode_, last_ = "x", early_output_, params_, ops_;
};

}  // namespace

std::vector<Trial> random_networks(uint64_t first_seed, int count, const std::string& route) {
  std::vector<Trial> trials;
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    Trial& trial = trials.emplace_back(Network(seed).draw());
    trial.route = route;
    trial.seed = seed;
  }
  return trials;
}

}  // namespace upfuse::test
