// Damaged files must be refused with an Error, or give something sound. UPFUSE_TRIALS sets how long the fuzzing goes
// on.

#include <doctest/doctest.h>

#include <cstring>
#include <random>

#include "ir/size.h"
#include "ir/text.h"
#include "runtime/files/file_io.h"
#include "tests/support/checks.h"
#include "tests/support/npy.h"
#include "tests/support/random_spec.h"
#include "upfuse/files.h"

namespace upfuse::test {
namespace {

std::string safetensors_bytes(const std::string& header, const std::string& data) {
  std::string length(8, '\0');
  const uint64_t size = header.size();
  std::memcpy(length.data(), &size, length.size());
  return length + header + data;
}

std::string record(const std::string& name, const std::string& shape, int begin, int end) {
  return str('"', name, R"(": {"dtype": "F32", "shape": )", shape, R"(, "data_offsets": [)", begin, ", ", end, "]}");
}

/// Makes one to three changes. A changed number keeps the syntax whole, and so gets furthest.
std::string mutated(std::string text, std::mt19937& random) {
  static const std::vector<std::string> numbers{"0",
                                                "1",
                                                "2",
                                                "3",
                                                "7",
                                                "-1",
                                                "-9",
                                                "1048576",
                                                "1073741823",
                                                "4294967296",
                                                "9223372036854775807",
                                                "-9223372036854775808",
                                                "1e30",
                                                "0.5",
                                                ".nan",
                                                "null",
                                                "[]",
                                                "[1, 1]",
                                                "x"};
  static const std::string_view marks = "[]{}(),:-&*!|>?#%'\"\\ \t\r\n";
  for (auto left = random() % 3 + 1; left > 0 && !text.empty(); --left) {
    const size_t at = random() % text.size();
    switch (random() % 8) {
      case 0: text[at] = static_cast<char>(random()); break;
      case 1: text.insert(at, 1, marks[random() % marks.size()]); break;
      case 2: text.erase(at, 1 << random() % 8); break;
      case 3: {
        const std::string piece = text.substr(at, random() % 40);
        text.insert(random() % text.size(), piece);
        break;
      }
      default:
        if (const size_t digit = text.find_first_of("0123456789", at); digit != std::string::npos)
          text.replace(digit, text.find_first_not_of("0123456789", digit) - digit, numbers[random() % numbers.size()]);
    }
  }
  return text;
}

/// `read` throws an Error that names the file, or else checks what it got. Both must happen.
void fuzz(const std::function<std::string(std::mt19937&)>& make, const std::function<void(const std::string&)>& read) {
  const char* setting = std::getenv("UPFUSE_TRIALS");
  const int trials = setting == nullptr ? 1500 : std::stoi(setting);
  int refused = 0;
  for (int seed = 0; seed < trials; ++seed) {
    std::mt19937 random(seed);
    const std::string bytes = make(random);
    INFO("seed ", seed, ": ", printable(bytes));
    const ScratchFolder folder;
    const std::string path = folder.write("fuzzed", bytes);
    const std::string message = error_of([&] { read(path); });
    if (!message.empty()) check_contains(message, path);
    refused += message.empty() ? 0 : 1;
  }
  CHECK((0 < refused && refused < trials));
}

void check_whole(const Tensor& tensor) { CHECK(product(tensor.shape) == std::ssize(tensor.values)); }

}  // namespace

TEST_SUITE("damaged_input") {
  TEST_CASE("the tensors of a safetensors file must fill its data, wanted or not") {
    const ScratchFolder folder;
    const std::string first = "{" + record("a", "[1]", 0, 4) + ", ";
    const std::string data(8, '\0');
    const std::vector<std::pair<std::string, std::string>> files{
        {safetensors_bytes(first + record("b", "[2]", 0, 8) + "}", data), "'b' overlaps another"},
        {safetensors_bytes(first + record("b", "[0]", 8, 8) + "}", data), "'b' comes after a gap"},
        {safetensors_bytes(first + record("a", "[1]", 4, 8) + "}", data), "'a' comes after a gap"},
        {safetensors_bytes(first + record("b", "[2]", 4, 12) + "}", data), "'b' lies beyond the end"},
        {safetensors_bytes(first + record("b", "[1]", 4, 8) + "}", data + "xyz"), "last 3 bytes belong to no tensor"},
        {safetensors_bytes("{" + record("a", "[4294967296, 4294967296, 0]", 0, 0) + "}", ""), "do not fit its shape"},
        {safetensors_bytes("{\"a\": " + std::string(100000, '['), ""), "nested too deeply"},
        {"PK\x03\x04 and so on", "a zip file"},
        {"version https://git-lfs.github.com/spec/v1\n", "a git-lfs pointer"},
    };
    for (const auto& file : files) {
      check_contains(error_of([&] { load_safetensors(folder.write("t", file.first), {"a"}); }), file.second);
    }
  }

  TEST_CASE("a .npy header must fit its data") {
    const ScratchFolder folder;
    const std::vector<float> values{1, 2};
    const std::vector<std::pair<std::string, std::string>> files{
        {npy_bytes("<f4", "(1,)", values), "do not fit its shape"},
        {npy_bytes("<f8", "(2,)", values), "do not fit its shape"},
        {npy_bytes<float>("<f4", "(4294967296, 4294967296, 0)", {}), "do not fit its shape"},
        {npy_bytes("<f4", "(99999999999999999999,)", values), "too large"},
        {npy_bytes("<f4", "(1 2)", values), "lacks shape"},
        {npy_bytes("<f4", "(2,)", values, "Maybe"), "lacks fortran_order"},
        {npy_bytes(">f4", "(2,)", values), "not little-endian"},
        {npy_bytes("<f4", "(2,)", values).replace(6, 1, "\x04"), "format version"},
    };
    for (const auto& file : files)
      check_contains(error_of([&] { load_npy(folder.write("t", file.first)); }), file.second);
  }

  TEST_CASE("the start of a file is read without the rest") {
    const ScratchFolder folder;
    CHECK(read_start("/dev/zero", 5) == std::string(5, '\0'));
    CHECK(read_start(folder.write("t", "abc"), 5) == "abc");
    check_contains(error_of([&] { read_start(folder.path(), 5); }), "directory");
  }

  TEST_CASE("fuzzed specs") {
    std::vector<std::string> specs(60);
    for (size_t seed = 0; seed < specs.size(); ++seed) specs[seed] = random_spec(seed);
    const auto make = [&](std::mt19937& random) { return mutated(specs[random() % specs.size()], random); };
    fuzz(make, [](const std::string& path) {
      const Spec spec = Spec::from_file(path);
      check_contains(spec.describe(), "outputs");
      for (const auto& infos : {spec.inputs(), spec.weights(), spec.outputs()}) {
        for (const TensorInfo& info : infos) CHECK(info.elements() > 0);
      }
    });
  }

  TEST_CASE("fuzzed safetensors") {
    const std::string header = str(R"({"__metadata__": {"format": "pt"}, )", record("a", "[2, 3]", 0, 24), ", ",
                                   record("b", "[0, 2, 2]", 24, 24), ", ", record("c", "[]", 24, 28), "}");
    const auto make = [&](std::mt19937& random) {
      const std::string data(28, 'd');
      return random() % 4 == 0 ? mutated(safetensors_bytes(header, data), random)
                               : safetensors_bytes(mutated(header, random), data);
    };
    fuzz(make, [](const std::string& path) {
      for (const auto& named : load_safetensors(path)) check_whole(named.second);
    });
  }

  TEST_CASE("fuzzed .npy files") {
    const auto make = [](std::mt19937& random) {
      const std::vector<float> values(random() % 2 * 6, 1);
      const std::string shape = values.empty() ? "(3, 0, 2)" : "(3, 1, 2)";
      return random() % 2 == 0 ? mutated(npy_bytes("<f4", shape, values), random)
                               : npy_bytes("<f4", mutated(shape, random), values, "True");
    };
    fuzz(make, [](const std::string& path) { check_whole(load_npy(path)); });
  }
}

}  // namespace upfuse::test
