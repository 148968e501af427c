#include <doctest/doctest.h>

#include "ir/text.h"
#include "tests/support/piece_trials.h"
#include "tests/support/trials.h"
#include "upfuse/stepper.h"

namespace upfuse::test {

TEST_SUITE("gpu_pieces") {
  TEST_CASE("random networks in random pieces agree with the reference's whole run") {
    check_random_pieces(setting("UPFUSE_SEED", 1001), setting("UPFUSE_TRIALS", 100), /*is_on_gpu=*/true);
  }

  TEST_CASE("random networks in steps that carry state agree with the reference's whole run") {
    check_random_steps(setting("UPFUSE_SEED", 1001), setting("UPFUSE_TRIALS", 60), /*is_on_gpu=*/true);
  }

  TEST_CASE("random networks in tiles around a part that runs whole agree with the reference's whole run") {
    check_random_stages(setting("UPFUSE_SEED", 1001), setting("UPFUSE_TRIALS", 20), /*is_on_gpu=*/true);
  }

  TEST_CASE("layers take float16 operands from a stream's edges, whatever the size of the norms' weights") {
    constexpr const char* kLayer =
        "silu, pad: {pad: [0, 0, 0, 0, 2, 0]}, conv: {out_channels: 32, kernel_size: 3, padding: [0, 1, 1], bias: "
        "false}";
    for (const auto& [dtype, words] :
         {std::pair{"float32", "operands=float16"}, {"bfloat16", "winograd=d outputs=4"}}) {
      const Spec spec = Spec::from_string(
          str("{dtype: ", dtype, ", layout: channels_last, dims: {t: 8}, inputs: {x: [1, 32, t, 6, 8]}, ops: [",
              "rms_norm: {name: large, dim: 1}, ", kLayer, ", rms_norm: {name: small, dim: 1}, ", kLayer, "]}"));
      const auto weights = std::make_shared<Tensors>(spec.random_weights());
      for (float& value : weights->at("large.weight").values) value *= 0x1p20F;
      for (float& value : weights->at("small.weight").values) value *= 0x1p-20F;
      ChunkStream stream =
          Streamer(Runner::compiling(spec, weights, Options{.schedule = words}), "t", {.chunk = 4, .least_saving = 0})
              .open();
      Tensors tensors = spec.random_inputs(1, {{"t", 19}}), outputs = stream.push(tensors);
      tensors.insert(weights->begin(), weights->end());
      CHECK(spec.verify(tensors, outputs).passed());
    }
  }

  TEST_CASE("a stepper's runs agree with the reference, which is handed the state") {
    const Spec spec = Spec::from_string(kEchoSpec);
    Tensors tensors = spec.random_weights();
    Pipeline pipeline(spec);
    pipeline.bind(tensors);
    Stepper stepper(pipeline);
    for (int run = 0; run < 6; ++run) {
      if (run == 3) stepper.reset();
      if (run % 3 == 0) tensors["past"] = {{2, 8, 2}, std::vector(32, 0.0F)};
      tensors["x"] = spec.random_inputs(run).at("x");
      const DeviceTensor x(spec.inputs()[1], tensors["x"]), y(spec.outputs()[0]);
      stepper.run(std::array<const void*, 1>{x.data()}, std::array{y.data()});
      const Tensor next = spec.run_on_cpu(tensors).at("next");
      CHECK(spec.verify(tensors, {{"y", y.download()}, {"next", next}}).passed());
      tensors["past"] = next;
    }
  }

  TEST_CASE("a stream may be finished or reset while another thread pushes") {
    const Pipeline pipeline(Spec::from_string(kLevelSpec));
    check_a_stream_shared_by_threads(pipeline);
  }
}

}  // namespace upfuse::test
