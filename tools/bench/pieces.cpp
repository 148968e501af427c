// Times runs in pieces beside plain runs, in float16, and checks each against the whole run. Needs a GPU.
//   upfuse_pieces VOICE.onnx    streams and unequal lengths, on a Piper voice's decoder
//   upfuse_pieces               tiles and shares, on Real-ESRGAN's compact model with random weights
// A time is the wall clock of a loop that ends with a wait for the GPU, so the host's work counts where it is longer.
// Of streams it checks one's first two pushes, and of unequal lengths the longest sample.

#include <upfuse/upfuse.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <iostream>

namespace {

using namespace upfuse;

constexpr int64_t kChunk = 32, kStreams = 64, kBatch = 8, kFrames = 512, kShares = 4;

/// The median of five loops.
double microseconds(int calls, const std::function<void()>& call) {
  std::array<double, 5> times{};
  call();
  for (double& time : times) {
    wait_for_device();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) call();
    wait_for_device();
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / calls;
  }
  std::ranges::sort(times);
  return times[2];
}

/// On as many elements as `wanted` has.
void require_agreement(std::span<const float> got, std::span<const float> wanted) {
  double error = 0, size = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    error += std::pow(got[i] - wanted[i], 2);
    size += std::pow(wanted[i], 2);
  }
  if (!(std::sqrt(error / size) < 1e-2)) throw Error("the pieces differ from the whole run");
}

/// A pipeline with random inputs on the device, and room for its output.
struct Model {
  Pipeline pipeline;
  RunOptions options;
  DeviceTensor x, y;

  Model(const Spec& spec, const Tensors& weights, const Dims& dims = {})
      : pipeline(spec),
        options{dims},
        x(spec.inputs(dims)[0], spec.random_inputs(0, dims).begin()->second),
        y(spec.outputs(dims)[0]) {
    pipeline.bind(weights);
    pipeline.reserve(dims);
  }

  [[nodiscard]] double time(int calls) const {
    return microseconds(calls, [&] { pipeline.run({x.data()}, {y.data()}, nullptr, options); });
  }
};

Imported decoder_of(const std::string& voice, int64_t batch, int64_t length) {
  return import_onnx(
      voice, {{"/Mul_7_output_0"}, {"/dec/Tanh_output_0"}, DType::Float16, {{"batch", batch}, {"length", length}}});
}

/// The time of a push of each of `count` streams, in steps of their own or in windows on a pipeline.
double time_streams(const std::string& voice, int64_t count, bool compiles) {
  const Reach reach = decoder_of(voice, 1, 1).spec.reach("length");
  const Imported decoder = decoder_of(voice, count, reach.before + kChunk + reach.after);
  const Model plain(decoder.spec, decoder.weights);
  Streamer streamer(
      compiles ? Runner::compiling(decoder.spec, std::make_shared<Tensors>(decoder.weights)) : plain.pipeline, "length",
      {kChunk, count});
  const Tensors first = decoder.spec.random_inputs(1, {{"batch", 1}, {"length", kChunk}});
  const DeviceTensor chunk(streamer.inputs(kChunk)[0], first.begin()->second);
  const std::array<const void*, 1> inputs{chunk.data()};
  std::vector<ChunkStream> streams;
  std::vector<DeviceTensor> results;
  std::vector<void*> outputs;
  std::vector<Streamer::Push> pushes;
  while (std::ssize(streams) < count) {
    streams.push_back(streamer.open());
    outputs.push_back(results.emplace_back(decoder.spec.outputs({{"batch", 1}, {"length", kChunk}})[0]).data());
  }
  for (int64_t i = 0; i < count; ++i) pushes.push_back({&streams[i], inputs, kChunk, std::span(outputs).subspan(i, 1)});
  Tensor twice{{1, chunk.info().shape[1], 2 * kChunk}, {}};
  for (auto row = first.begin()->second.values.begin(); std::ssize(twice.values) < 2 * chunk.info().elements();
       row += kChunk) {
    for (int copy = 0; copy < 2; ++copy) twice.values.insert(twice.values.end(), row, row + kChunk);
  }
  const Tensor whole = plain.pipeline.run({{first.begin()->first, twice}}).begin()->second;
  for (int64_t done = 0, round = 0; round < 2; ++round, done += pushes.back().written) {
    streamer.push(pushes);
    require_agreement(results.back().download().values, std::span(whole.values).subspan(done, pushes.back().written));
  }

  const double push = microseconds(200, [&] { streamer.push(pushes); });
  std::cout << count << " streams in " << (compiles ? "steps" : "windows") << ": a push " << push
            << " us, a plain run of chunk and reach " << plain.time(200) << " us\n";
  const double first_audio = microseconds(50, [&] {
    streams[0].reset();
    static_cast<void>(streams[0].push(first));
  });
  std::cout << "  from a first chunk on the host to audio on the host " << first_audio << " us\n";
  return push;
}

/// Returns the time of the padded batch.
double time_unequal_lengths(const Imported& decoder, int64_t batch) {
  const Dims dims{{"batch", batch}};
  const Model padded(decoder.spec, decoder.weights, dims);
  const double whole = padded.time(50);
  Batcher batcher(padded.pipeline, "length");
  std::vector<int64_t> lengths(batch);
  for (int64_t i = 0; i < batch; ++i) lengths[i] = kFrames - kFrames * 9 * i / (10 * (batch - 1));
  const Tensor longest = padded.y.download();
  const double ragged = microseconds(50, [&] {
    batcher.run(std::array<const void*, 1>{padded.x.data()}, std::array{padded.y.data()}, dims, lengths);
  });
  require_agreement(padded.y.download().values, std::span(longest.values).first(longest.shape[2]));
  std::cout << "a batch of " << batch << ": padded " << whole << " us; with lengths from 10% to 100% " << ragged
            << " us, " << ragged / whole << " of that\n";
  return whole;
}

void time_voice(const std::string& voice) {
  const Imported decoder = decoder_of(voice, kBatch, kFrames);
  const double whole = time_unequal_lengths(decoder, kBatch);
  for (const bool compiles : {false, true}) {
    time_streams(voice, 1, compiles);
    const double together = time_streams(voice, kStreams, compiles);
    std::cout << "  they reach " << whole * kStreams * kChunk / (together * kBatch * kFrames)
              << " of the padded batch's samples per second\n";
  }
  time_unequal_lengths(decoder, 4 * kBatch);
}

void time_tiles() {
  SpecBuilder builder;
  builder.set("dtype", "float16").dim("height", 540).dim("width", 960);
  builder.input("x", std::vector<Argument>{1, 3, "height", "width"});
  for (int layer = 0; layer < 17; ++layer)
    builder.op("conv", {{"out_channels", 64}, {"kernel_size", 3}, {"padding", 1}})
        .op("prelu", {{"num_parameters", 64}});
  builder.op("conv", {{"out_channels", 48}, {"kernel_size", 3}, {"padding", 1}});
  builder.op("pixel_shuffle", {{"name", "detail"}, {"upscale_factor", 4}});
  builder.op("interpolate", {{"input", "x"}, {"scale_factor", 4}}).op("add", {{"other", "detail"}});
  const Spec spec = builder.build();
  const Dims dims{{"height", 2160}, {"width", 3840}};
  const Model model(spec, spec.random_weights(), dims);
  const double whole = model.time(3);

  Tiler tiler(model.pipeline, {.memory_bytes = 1'000'000'000});
  const DeviceTensor tiled(model.y.info());
  const auto time_into = [&](const void* x, void* y) {
    return microseconds(1, [&] { tiler.run(std::array{x}, std::array{y}, dims); });
  };
  const double on_device = time_into(model.x.data(), tiled.data());
  require_agreement(tiled.download().values, model.y.download().values);
  std::vector<char> x(model.x.info().bytes()), y(model.y.info().bytes());
  std::cout << "3840 x 2160: whole " << whole << " us in " << model.pipeline.workspace_bytes(dims) + x.size() + y.size()
            << " bytes; in tiles of " << tiler.window(dims).at("width") << " x " << tiler.window(dims).at("height")
            << " " << on_device << " us, " << on_device / whole << " times that; from and to the host "
            << time_into(x.data(), y.data()) << " us\n";

  for (int64_t share = 0; share < kShares; ++share) {
    tiler = Tiler(model.pipeline, {.share = share, .shares = kShares});
    std::cout << "  share " << share << " of " << kShares
              << ", alone on this GPU: " << time_into(model.x.data(), tiled.data()) / whole << " of the whole\n";
  }
}

}  // namespace

int main(int argc, char** argv) try {
  argc > 1 ? time_voice(argv[1]) : time_tiles();
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
