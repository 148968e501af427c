#include <random>

#include "compiler/nvrtc.h"
#include "ir/reference/reference.h"
#include "ir/spec/reader.h"
#include "runtime/api/internals.h"
#include "runtime/bundle/bundle_file.h"
#include "runtime/bundle/stored_plan.h"
#include "runtime/geometry.h"
#include "tests/support/served.h"
#include "tests/support/stand_in.h"
#include "tests/support/trials.h"

namespace upfuse::test {
namespace {

using compiler::Buffer;
using compiler::Plan;
using runtime::Archive;

Plan stored_and_loaded(const ir::Spec& spec, const Plan& plan) {
  runtime::StoredPlan stored{std::make_shared<const Plan>(plan),
                             {plan.steps.size(), std::make_shared<const std::string>("cubin")}};
  Archive writer;
  writer.spec = &spec;
  writer("plan", stored);
  Archive reader(writer.bytes());
  reader.spec = &spec;
  runtime::StoredPlan loaded;
  reader("plan", loaded);
  reader.require_all_read();
  return *loaded.plan;
}

// These two name every member, so that a new one does not compile until it is here, and then fails until it is stored.
std::string all_of(const compiler::Kernel& kernel) {
  const auto& [entry, source, blocks, threads, shared_bytes, required_registers] = kernel;
  return str(entry, " ", blocks, " ", threads, " ", shared_bytes, " ", required_registers);
}

std::string all_of(const compiler::CudnnCall& call) {
  const auto& [transposed, stride, padding, dilation, allows_tensor_cores] = call;
  return str(transposed, bracketed(stride), bracketed(padding), bracketed(dilation), allows_tensor_cores);
}

/// All that running the plan depends on, but for its constants.
std::string behaviour_of(Plan plan) {
  for (Buffer& buffer : plan.buffers) buffer.node = 0;
  std::string text = str(describe(plan), plan.workspace_bytes);
  for (const compiler::Step& step : plan.steps)
    text += str("\n", bracketed(step.buffers), std::visit([](const auto& work) { return all_of(work); }, step.work));
  for (const Constraint& constraint : plan.constraints) text += str("\n", constraint.slack, constraint.complaint);
  for (const compiler::Choice& choice : plan.choices) text += str("\n", choice.key, choice.taken);
  return text;
}

std::string constants_of(const ir::Spec& spec, const Plan& plan, const Tensors& weights) {
  std::string bytes;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.role != Buffer::Constant) continue;
    const std::vector<char> image = bind_constant(spec, plan, buffer, weights);
    bytes.append(image.data(), image.size());
  }
  return bytes;
}

void check_round_trip(const std::string& yaml, const std::string& route, const compiler::Target& target) {
  INFO(yaml, " by '", route, "'");
  const ir::Spec spec = ir::read_spec(yaml, "spec");
  const Plan plan = plan_for(spec, route, target);
  const Plan loaded = stored_and_loaded(spec, plan);
  CHECK(behaviour_of(loaded) == behaviour_of(plan));
  const Tensors weights = random_tensors(spec, ir::Value::Weight, {}, 0);
  const bool same_constants = constants_of(spec, loaded, weights) == constants_of(spec, plan, weights);
  CHECK_MESSAGE(same_constants, "runtime/bundle/stored_plan.cpp lacks a field that binding reads");
}

const std::string& small_bundle() {
  static const std::string bytes = Bundle::build(Spec::from_string(kServedSpec), {.backend = Backend::Cudnn}).bytes();
  return bytes;
}

std::string error_of_loading(const std::string& bytes) {
  return error_of([&] { Bundle::from_bytes(bytes, "b.upfuse"); });
}

}  // namespace

TEST_SUITE("stored_plans") {
  TEST_CASE("every spec's plan comes back with the same steps and constants") {
    for (const std::string& path : spec_paths()) check_round_trip(read_text(path), "", {});
  }

  TEST_CASE("so do the plans of random specs, by every route") {
    for (const Trial& trial : random_trials(1, 60, {"", "fma", "cudnn"}, false))
      check_round_trip(trial.spec, trial.route, compiler::Target::named("sm_80"));
  }

  TEST_CASE("size formulas survive, and malformed ones are refused") {
    const Ints hints{5, 70};
    const Size a = Size::dim(0, 5);
    const Size b = Size::dim(1, 70);
    for (const Size& size : {Size(-3), a, min(a * b * 3 - 7, Size(99)) * -2 + max(ceil_div(b, 8), a)})
      CHECK(Size::from_postfix(size.postfix(), hints).value_or(0) == size);
    for (const char* text :
         {"", "1 2", "1 +", "dim2", "dim-1", "1 0 /", "1 dim0 /", "1 2 %", "4294967296 4294967296 *"})
      CHECK_MESSAGE(!Size::from_postfix(text, hints), text);
  }

  TEST_CASE("a field that an archive lacks keeps its default") {
    Archive archive("target.architecture 2\n80\ntarget.multiprocessors 1\n7\n");
    compiler::Target target;
    archive("target", target);
    CHECK(target.multiprocessors == 7);
    CHECK(target.shared_bytes == compiler::Target::typical(80).shared_bytes);
  }
}

TEST_SUITE("bundles") {
  TEST_CASE_FIXTURE(StandIn, "a pipeline from a bundle compiles nothing, and does what the spec's does") {
    const Spec spec = Spec::from_string(kServedSpec, "folder/served.v2.yaml");
    const std::string bytes = Bundle::build(spec, {.backend = Backend::Cudnn}, {"sm_90", "sm_80"}).bytes();
    const Bundle bundle = Bundle::from_bytes(bytes);
    CHECK(bundle.spec().name() == "served.v2");
    CHECK(bundle.bytes() == bytes);
    check_contains(bundle.summary(), "needs cuDNN, not tuned\nsm_90: ");
    check_contains(bundle.plan(), "target: sm_80");

    const int64_t compiled = compilation_count();
    Pipeline pipeline(bundle);
    CHECK(compilation_count() == compiled);
    pipeline.bind(spec.random_weights());
    const Pipeline direct = served(Backend::Cudnn);
    const Request request(pipeline, {{"batch", 3}, {"length", 500}});
    CHECK(pipeline.workspace_bytes(request.dims) == direct.workspace_bytes(request.dims));
    CHECK(trace([&] { request.run(pipeline, nullptr, true); }) == trace([&] { request.run(direct, nullptr, true); }));
    check_contains(error_of([&] { static_cast<void>(pipeline.program()); }), "no sources");
  }

  TEST_CASE_FIXTURE(StandIn, "a bundle for another card says how to build the right one") {
    const Bundle bundle = Bundle::build(Spec::from_string("{inputs: {x: [4]}, ops: [relu]}"), {}, {"sm_80"});
    CHECK(error_of([&] { const Pipeline refused(bundle); }) ==
          "the bundle is for sm_80, but this Fake GPU is sm_90; build it with --arch sm_90");
    check_contains(error_of([&] { Bundle::build(bundle.spec(), {.tune = true}, {"sm_80"}); }), "cannot tune for sm_80");
  }

  TEST_CASE_FIXTURE(StandIn, "a build without a GPU takes the tuning that the cache has") {
    const EmptyCache cache;
    // Its one choice is a change of layout, which has few candidates.
    const Spec spec =
        Spec::from_string("{inputs: {x: [1, 8, 8]}, ops: [conv: {out_channels: 8, kernel_size: 1, bias: false}]}");
    Options options{.backend = Backend::Cudnn};
    const Bundle untuned = Bundle::build(spec, options);
    check_contains(untuned.summary(), "not tuned");
    options.tune = true;
    const Bundle tuned = Bundle::build(spec, options);
    check_contains(tuned.summary(), "tuned on Fake GPU");
    check_contains(tuned.plan(), "114 multiprocessors");
    options.tune = false;
    const bool same = Bundle::build(spec, options).bytes() == tuned.bytes();
    CHECK(same);
  }

  // If this fails, users' bundles have broken. Mend the code, not the files or the hashes.
  TEST_CASE_FIXTURE(StandIn, "bundles of the first format load, and pack their weights as they did") {
    const std::map<std::string, std::string> hashes{
        {"wgmma", "57d40b0a7bfcc241"}, {"fma", "3940ca7b1bcd979e"}, {"cudnn", "0dfd72049749a68a"}};
    for (const auto& named : hashes) {
      const Bundle bundle = Bundle::from_file(source_path("tests/data/bundles/" + named.first + ".upfuse"));
      Tensors weights;
      std::minstd_rand random(1);
      for (const TensorInfo& info : bundle.spec().weights())
        weights[info.name] = {info.shape, std::vector<float>(info.elements())};
      for (auto& entry : weights) {
        for (float& value : entry.second.values) value = static_cast<float>(random() % 1000 + 1) / 1000;
      }
      const ir::Spec& spec = internals(bundle.spec());
      const Plan& plan = *internals(bundle).at(0).plan;
      const runtime::Geometry geometry = runtime::geometry_of(spec, plan, {3, 37});
      const std::string behaviour = str(constants_of(spec, plan, weights), bracketed(geometry.blocks),
                                        bracketed(geometry.offsets), geometry.workspace_bytes);
      CHECK(compiler::hash_text(behaviour).substr(0, 16) == named.second);
      Pipeline pipeline(bundle);
      pipeline.bind(weights);
      check_contains(trace([&] { Request(pipeline).run(pipeline); }), "launch");
    }
  }

  TEST_CASE("a newer format, field or value is named") {
    const std::string archive(runtime::unseal(small_bundle()));
    check_contains(error_of_loading(runtime::seal(archive, runtime::kBundleFormat + 1)), "update upfuse");
    check_contains(error_of_loading(runtime::seal(archive + "plans.0.steps.0.novelty 1\n2\n")),
                   "'plans.0.steps.0.novelty'");
    std::string changed = archive;
    changed.replace(changed.find("dtype 7\nfloat32"), 15, "dtype 7\nfloat_8");
    check_contains(error_of_loading(runtime::seal(changed)), "'plans.0.buffers.0.dtype'");
  }

  TEST_CASE("cut and bit-flipped bundles are refused") {
    const std::string& whole = small_bundle();
    std::mt19937_64 random(1);
    // Every place in the two opening lines, and a sample of the rest.
    for (size_t i = 0; i < 400; ++i) {
      const size_t place = i < 100 ? i : random() % whole.size();
      INFO("at byte ", place);
      std::string flipped = whole;
      flipped[place] = static_cast<char>(flipped[place] ^ 1 << random() % 8);
      check_contains(error_of_loading(flipped), "cannot load the bundle 'b.upfuse'");
      check_contains(error_of_loading(whole.substr(0, place)), "cannot load the bundle 'b.upfuse'");
    }
    check_contains(error_of_loading(whole + "\n"), "checksum");
  }

  TEST_CASE("a changed bundle with a right checksum is refused, or else its sizes can be worked out") {
    const std::string archive(runtime::unseal(small_bundle()));
    std::vector<size_t> places;
    for (size_t at = archive.find("\nplans."); at != std::string::npos; at = archive.find("\nplans.", at + 1))
      places.push_back(at);
    std::mt19937_64 random(2);
    int refused = 0;
    const int count = setting("UPFUSE_FUZZ_COUNT", 1000);
    for (int i = 0; i < count; ++i) {
      std::string changed = archive;
      const size_t entry = random() % (places.size() - 1);
      if (i % 4 == 0) changed.erase(places[entry], places[entry + 1] - places[entry]);
      // An entry ends with its value.
      if (i % 4 != 0) changed[places[entry] - 1 - random() % 4 * (i % 2)] = "0123456789- x"[random() % 13];
      const std::string error = error_of([&] {
        const Bundle bundle = Bundle::from_bytes(runtime::seal(changed));
        const ir::Spec& spec = internals(bundle.spec());
        runtime::geometry_of(spec, *internals(bundle)[0].plan, spec.dim_hints);
      });
      refused += error.empty() ? 0 : 1;
    }
    CHECK(refused > count / 4);
  }
}

}  // namespace upfuse::test
