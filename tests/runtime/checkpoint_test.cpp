#include "upfuse/checkpoint.h"

#include <doctest/doctest.h>

#include "ir/text.h"
#include "tests/support/checks.h"
#include "upfuse/bundle.h"
#include "upfuse/files.h"

namespace upfuse::test {
namespace {

struct Checkpoint {
  ScratchFolder folder;
  Spec spec =
      Spec::from_string("{inputs: {x: [1, 2, 4]}, ops: [conv_transpose: {name: up, out_channels: 1, kernel_size: 2}]}");
  Tensor weight{{2, 1, 2}, {1, 2, 3, 4}}, bias{{1}, {5}};
  std::string path = folder.path("model");

  [[nodiscard]] Tensors under(const std::vector<std::string>& starts) const {
    Tensors tensors;
    for (const std::string& start : starts) tensors.insert({{start + "up.weight", weight}, {start + "up.bias", bias}});
    return tensors;
  }

  /// What the error says after it has named the missing weight.
  [[nodiscard]] std::string advice(const Tensors& tensors, const std::string& prefix = "") const {
    save_safetensors(path, tensors);
    const std::string error = error_of([&] { load_all_weights(spec, path, prefix); });
    check_contains(error, quote(path) + " has no tensor ");
    return llvm::StringRef(error).split("; ").second.str();
  }
};

const std::string kFoundWith = "every weight is found with the prefix ";

}  // namespace

TEST_SUITE("checkpoint_mistakes") {
  TEST_CASE_FIXTURE(Checkpoint, "a missing weight comes with a prefix that works") {
    const std::map<std::string, std::string> prefixes{{"module.", "module"},
                                                      {"_orig_mod.", "_orig_mod"},
                                                      {"_orig_mod.module.g.0.", "_orig_mod.module.g.0"},
                                                      {"ema_", "ema_"},
                                                      {"net_.", "net_."}};
    for (const auto& prefix : prefixes) {
      CHECK(advice(under({prefix.first})) == kFoundWith + quote(prefix.second));
      CHECK(load_all_weights(spec, path, prefix.second).at("up.weight").values == weight.values);
    }
    CHECK(advice(under({""}), "module") == "every weight is found without the prefix");
    CHECK(advice({{"g.up.weight_g", {{1}, {1}}}, {"g.up.weight_v", weight}, {"g.up.bias", bias}}) ==
          kFoundWith + "'g'");
  }

  TEST_CASE_FIXTURE(Checkpoint, "of several prefixes, the user's own comes first") {
    CHECK(advice(under({"module.d.", "module.g."}), "g") == kFoundWith + "'module.g' or 'module.d'");
    CHECK(advice(under({"0.", "1.", "2.", "3.", "4.", "5."})) == kFoundWith + "'0' or '1' or '2' or '3' or 2 others");
  }

  TEST_CASE_FIXTURE(Checkpoint, "a prefix that would fail is not suggested") {
    CHECK(advice({{"g.up.weight", weight}}) == "");
    CHECK(advice({{"g.up.weight", bias}, {"g.up.bias", bias}}) == "");
    CHECK(advice({{"up.weight", weight}, {"g.up.bias", bias}}) == "");
    CHECK(advice(under({"warm"})) == "");
  }

  TEST_CASE_FIXTURE(Checkpoint, "a lone shard is called one") {
    path = folder.path("model-00001-of-00003.safetensors");
    CHECK(advice({{"up.weight", weight}}) == quote(path) + " is only one of 3 shards");
  }

  TEST_CASE_FIXTURE(Checkpoint, "every reader recognises a git-lfs pointer") {
    save_file(path, "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n");
    const std::vector<std::function<void(const std::string&)>> readers{
        [](const std::string& file) { load_safetensors(file); }, load_npy, Spec::from_file, Bundle::from_file};
    for (const auto& read : readers) check_contains(error_of([&] { read(path); }), "git lfs pull");
  }

  TEST_CASE_FIXTURE(Checkpoint, "a file of another kind is named for what it is") {
    const std::map<std::string, std::string> files{
        {"{\n  \"metadata\": {\"total_size\": 8},\n  \"weight_map\": {}\n}", "index of a sharded checkpoint"},
        {"\n<!DOCTYPE html>\n<html>", "a web page"},
        {"\x80\x02\x8a\x0a and so on", "a pickle"},
        {"PK\x03\x04 and so on", "a zip file"},
        {"", "it is empty"},
        {"some other text", "does not start like one"}};
    for (const auto& file : files) {
      save_file(path, file.first);
      check_contains(error_of([&] { load_safetensors(path); }), file.second);
      check_contains(error_of([&] { load_npy(path); }), file.second);
    }
    save_safetensors(path, under({""}));
    check_contains(error_of([&] { load_npy(path); }), "it is a safetensors file");
  }
}

}  // namespace upfuse::test
