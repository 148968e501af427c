#include <doctest/doctest.h>

#include <cmath>
#include <filesystem>
#include <thread>

#include "compiler/toolchain/nvrtc.h"
#include "runtime/cache/disk_cache.h"
#include "tests/support/checks.h"
#include "tests/support/npy.h"
#include "upfuse/upfuse.h"

namespace upfuse::test {
namespace {

void check_refuses_every_cut(const std::string& bytes, const std::function<void(const std::string&)>& load) {
  const ScratchFolder folder;
  for (size_t length = 0; length < bytes.size(); ++length) {
    INFO("cut to ", length, " bytes");
    check_contains(error_of([&] { load(folder.write("cut", bytes.substr(0, length))); }), folder.path("cut"));
  }
}

SpecBuilder upsampling() {
  return SpecBuilder()
      .input("x", {2, 8, 6})
      .op("conv_transpose", {{"out_channels", 8}, {"kernel_size", 2}, {"stride", 2}})
      .op("mish");
}

}  // namespace

TEST_SUITE("tensor_files") {
  TEST_CASE("safetensors keep names, shapes, types and values") {
    const ScratchFolder folder;
    const Tensors saved{{"a \"quoted\" [name]", {{2, 2}, {1.0000001F, -INFINITY, 1e-45F, 4}}},
                        {"half", {{3}, {0.5F, 65504, -2}, DType::Float16}},
                        {"scalar", {{}, {258}, DType::BFloat16}},
                        {"empty", {{0, 3}, {}}}};
    save_safetensors(folder.path("t"), saved);
    const Tensors loaded = load_safetensors(folder.path("t"));
    REQUIRE(loaded.size() == saved.size());
    for (const auto& named : saved) {
      const Tensor& tensor = loaded.at(named.first);
      CHECK(tensor.shape == named.second.shape);
      CHECK(tensor.dtype == named.second.dtype);
      CHECK(tensor.values == named.second.values);
    }
    CHECK(load_safetensors(folder.path("t"), {"half", "absent"}).size() == 1);
    check_refuses_every_cut(read_text(folder.path("t")), [](const std::string& path) { load_safetensors(path); });
  }

  TEST_CASE("a safetensors header must fit its data") {
    const ScratchFolder folder;
    const std::vector<std::pair<std::string, std::string>> headers{
        {R"({"t": {"dtype": "F32", "shape": [3], "data_offsets": [0, 8]}})", "do not fit its shape"},
        {R"({"t": {"dtype": "F32", "shape": [-2, -1], "data_offsets": [0, 8]}})", "do not fit its shape"},
        {R"({"t": {"dtype": "F32", "shape": [2], "data_offsets": [4, 12]}})", "beyond the end"},
        {R"({"t": {"dtype": "I64", "shape": [1], "data_offsets": [0, 8]}})", "is 'I64'"},
        {R"({"t": )", "not JSON"},
    };
    for (const auto& header : headers) {
      std::string length(8, '\0');
      length[0] = static_cast<char>(header.first.size());
      const std::string path = folder.write("t", length + header.first + std::string(8, '\0'));
      check_contains(error_of([&] { load_safetensors(path, {"t"}); }), header.second);
    }
  }

  TEST_CASE(".npy files of each float type and order are read") {
    const ScratchFolder folder;
    const std::vector<float> values{1, 2, 3, 4, 5, 6};
    for (const std::string& bytes :
         {npy_bytes("<f4", "(2, 3)", values), npy_bytes<double>("<f8", "(2, 3)", {1, 4, 2, 5, 3, 6}, "True"),
          npy_bytes<uint16_t>("<f2", "(2, 3)", {0x3c00, 0x4000, 0x4200, 0x4400, 0x4500, 0x4600})}) {
      const Tensor tensor = load_npy(folder.write("t.npy", bytes));
      CHECK(tensor.shape == std::vector<int64_t>{2, 3});
      CHECK(tensor.values == values);
    }
    check_refuses_every_cut(npy_bytes("<f4", "(6,)", values), load_npy);
    check_contains(error_of([&] { load_npy(folder.write("t.npy", npy_bytes("<i4", "(6,)", values))); }), "'<i4'");
    check_contains(error_of([&] { load_safetensors(folder.path("t.npy")); }), "NAME=FILE.npy");
  }
}

TEST_SUITE("cache") {
  TEST_CASE("a damaged entry is a miss, and can be replaced") {
    const EmptyCache cache;
    const std::string key = compiler::hash_text("key");
    const std::string contents("two\nlines\0", 10);
    CHECK(!runtime::read_cache(key));
    runtime::write_cache(key, contents);
    CHECK(runtime::read_cache(key).value_or("") == contents);

    std::string path;
    for (const auto& entry : std::filesystem::directory_iterator(cache.path())) {
      if (contains(entry.path(), key)) path = entry.path();
    }
    const std::string whole = read_text(path);
    for (const std::string& damaged :
         {std::string(), whole.substr(0, whole.size() - 1), whole.substr(0, whole.size() - 1) + "x"}) {
      save_file(path, damaged);
      CHECK(!runtime::read_cache(key));
    }
    runtime::write_cache(key, contents);
    CHECK(runtime::read_cache(key).value_or("") == contents);
  }

  TEST_CASE("another source or architecture is another key") {
    const auto key = [](const char* source, const char* architecture) {
      return compilation_key(source, compiler::Target::named(architecture));
    };
    const std::string first = key("a", "sm_90");
    CHECK(key("a", "sm_90") == first);
    CHECK(key("b", "sm_90") != first);
    CHECK(key("a", "sm_80") != first);
  }

  TEST_CASE("a layer is searched once, whichever spec has it") {
    const EmptyCache cache;
    const std::string first = Program(upsampling().build()).sources().at(0).text;
    const auto entries = cache_status().entries;
    CHECK(entries == 1);
    CHECK(Program(upsampling().set("name", "other").build()).sources().at(0).text == first);
    CHECK(cache_status().entries == entries);
    static_cast<void>(Program(upsampling().build(), {.schedule = "fma"}));
    CHECK(cache_status().entries == entries + 1);
  }

  TEST_CASE("a watcher follows the work on the caller's thread, and can stop it") {
    const EmptyCache cache;
    const Spec spec = upsampling().op("softmax", {{"dim", 0}}).build();
    std::set<std::string> finished;
    Options options;
    options.watch = [&, caller = std::this_thread::get_id()](const Progress& progress) {
      CHECK(std::this_thread::get_id() == caller);
      if (progress.done == progress.total) finished.insert(progress.stage);
    };
    static_cast<void>(Program(spec, options).cubins());
    CHECK(finished == std::set<std::string>{"planning", "compiling"});
    options.watch = [](const Progress&) { throw std::domain_error("enough"); };
    CHECK_THROWS_AS(Bundle::build(spec, options), std::domain_error);
  }

  TEST_CASE("a kernel is compiled once") {
    const EmptyCache cache;
    const Program program(SpecBuilder().input("x", {1237}).op("neg").build());
    const int64_t before = compilation_count();
    const std::string cubin = program.cubins().at(0).text;
    CHECK(program.cubins().at(0).text == cubin);
    CHECK(compilation_count() == before + 1);
  }
}

TEST_SUITE("api") {
  TEST_CASE("a built spec is the spec of the same file") {
    const Spec built = SpecBuilder()
                           .set("dtype", "float32")
                           .set("dtype", "bfloat16")
                           .set("outputs", {"a: #b"})
                           .dim("batch", 2)
                           .input("x", {"batch", 4, 5, 6})
                           .param("shift", {})
                           .op("conv_transpose", {{"out_channels", 3}, {"kernel_size", {2, 3}}, {"bias", false}})
                           .op("add", {{"other", "shift"}})
                           .op("clamp", {{"min", -INFINITY}, {"max", 0.1}, {"name", "a: #b"}})
                           .build();
    const Spec written =
        Spec::from_string(R"({dtype: bfloat16, outputs: ["a: #b"], dims: {batch: 2}, inputs: {x: [batch, 4, 5, 6]},
        params: {shift: []}, ops: [conv_transpose: {out_channels: 3, kernel_size: [2, 3], bias: false}, add: shift,
        clamp: {max: 0.1, name: "a: #b"}]})");
    CHECK(built.describe() == written.describe());
    const Tensors tensors = random_data(written);
    CHECK(built.run_on_cpu(tensors).at("a: #b").values == written.run_on_cpu(tensors).at("a: #b").values);
  }

  TEST_CASE("a builder's mistakes are a file's") {
    check_contains(error_of([] { static_cast<void>(upsampling().op("rellu").build()); }), "did you mean 'relu'?");
  }

  TEST_CASE("verification notices one wrong element") {
    const Spec spec = upsampling().build();
    const Tensors tensors = random_data(spec);
    Tensors outputs = spec.run_on_cpu(tensors);
    CHECK(spec.verify(tensors, outputs).passed());
    outputs.at("output").values.back() += 1;
    CHECK(!spec.verify(tensors, outputs).passed());
  }

  TEST_CASE("a program shows each stage, and follows its options") {
    const Spec spec = upsampling().build();
    const Program program(spec, {.backend = Backend::Fused, .schedule = "mma"}, "sm_80");
    check_contains(program.ir(), "conv_transpose");
    check_contains(program.plan(), "mma");
    REQUIRE(program.sources().size() == 1);
    check_contains(program.sources()[0].text, "mish");
    const std::string ptx = program.ptx().at(0).text;
    check_contains(ptx, ".target sm_80");
    check_contains(ptx, "mma.sync");
    CHECK(!Program::headers().empty());
    check_contains(Program(spec, {.backend = Backend::Cudnn}).plan(), "cudnn");
    check_contains(error_of([&] { const Program unknown(spec, {}, "gfx90"); }), "gfx90");
  }
}

}  // namespace upfuse::test
