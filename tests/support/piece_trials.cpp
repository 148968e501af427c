#include "tests/support/piece_trials.h"

#include <llvm/ADT/STLExtras.h>

#include <future>
#include <list>

#include "ir/parallel.h"
#include "ir/reference/agreement.h"
#include "ir/storage.h"
#include "ir/text.h"
#include "runtime/api/internals.h"
#include "tests/support/checks.h"
#include "tests/support/random_cuttable.h"

namespace upfuse::test {
namespace {

/// `length` elements of the last axis, of one sample if `sample` is not negative.
Tensor part_of(const Tensor& tensor, int64_t start, int64_t length, int64_t sample = -1) {
  Tensor part{tensor.shape, {}};
  const int64_t row = std::exchange(part.shape.back(), length), each = product(tensor.shape) / tensor.shape[0];
  if (sample >= 0) part.shape[0] = 1;
  const int64_t first = std::max<int64_t>(0, sample) * each;
  for (int64_t at = first; at < first + part.shape[0] * each; at += row)
    part.values.insert(part.values.end(), &tensor.values[at] + start, &tensor.values[at] + start + length);
  return part;
}

Tensors part_of(Tensors inputs, int64_t start, int64_t length, int64_t sample = -1) {
  for (auto& [name, tensor] : inputs)
    tensor = name == "voice" ? part_of(tensor, 0, 1, sample) : part_of(tensor, start, length, sample);
  return inputs;
}

void append(Tensors& joined, const Tensors& chunks) {
  for (const auto& [name, chunk] : chunks) {
    const Tensor old = std::exchange(joined[name], {chunk.shape, {}});
    const int64_t known = old.shape.empty() ? 0 : old.shape.back(), added = chunk.shape.back();
    Tensor& both = joined[name];
    both.shape.back() += known;
    for (int64_t row = 0; row < product(std::span(chunk.shape).first(chunk.shape.size() - 1)); ++row) {
      std::copy_n(old.values.begin() + row * known, known, std::back_inserter(both.values));
      std::copy_n(chunk.values.begin() + row * added, added, std::back_inserter(both.values));
    }
  }
}

/// A share leaves NaN where it writes nothing. What two have written becomes infinite.
void add_share(Tensors& joined, const Tensors& share) {
  for (const auto& [name, tensor] : share) {
    const auto [all, is_first] = joined.try_emplace(name, tensor);
    for (size_t i = 0; !is_first && i < tensor.values.size(); ++i) {
      float& value = all->second.values[i];
      if (!std::isnan(tensor.values[i])) value = std::isnan(value) ? tensor.values[i] : INFINITY;
    }
  }
}

/// A call's tensors, on the host or on the device. Outputs start as NaN.
class Buffers {
 public:
  Buffers(std::vector<TensorInfo> infos, const Tensors* contents, bool is_on_device) : infos_(std::move(infos)) {
    for (const TensorInfo& info : infos_) {
      const Tensor tensor =
          contents != nullptr ? contents->at(info.name) : Tensor{info.shape, std::vector(info.elements(), NAN)};
      if (!is_on_device) encode(tensor, info, host_.emplace_back(info.bytes()).data());
      pointers.push_back(is_on_device ? device_.emplace_back(info, tensor).data() : host_.back().data());
    }
  }

  [[nodiscard]] Tensors read() const {
    Tensors tensors;
    for (size_t i = 0; i < infos_.size(); ++i)
      tensors[infos_[i].name] = device_.empty() ? decode(pointers[i], infos_[i]) : device_[i].download();
    return tensors;
  }

  std::vector<void*> pointers;

 private:
  std::vector<TensorInfo> infos_;
  std::vector<std::vector<char>> host_;
  std::vector<DeviceTensor> device_;
};

class PieceTrial : Draws {
 public:
  enum Kind { OnPipeline, Compiling, WithCore };

  PieceTrial(uint64_t seed, bool is_on_gpu, Kind kind)
      : Draws(seed),
        spec(random_cuttable_spec(
            *this, is_on_gpu ? pick({"math: ieee\n", "dtype: float16\n", "dtype: bfloat16\n", ""}) : "math: ieee\n",
            kind == WithCore)),
        is_on_gpu_(is_on_gpu),
        compiles_(kind != OnPipeline) {
    if (is_on_gpu && !compiles_) pipeline_.emplace(spec, Options{.owns_workspace = false}).bind(*weights_);
  }

  void check_streams() {
    const Dims dims = draw_dims({{"n", between(1, 2)}});
    const StreamOptions options{pick<int64_t>({1, 5, 32}), pick<int64_t>({1, 2, 4}), dims,
                                pick({0.0, 0.0, 300.0, 3e3, 1e9})};
    Streamer streamer(runner(), "t", options);
    std::vector<Client> clients;
    for (int64_t count = between(1, 3); count > 0; --count) {
      Dims own = dims;
      own.erase("t");
      own = count == 1 ? dims : draw_dims(own);
      clients.push_back(
          {streamer.open(), spec.random_inputs(between(0, 99), own), own["t"], pick<int64_t>({1, 9, 70})});
    }
    // What a stream was given before a reset, or before it finished, leaves no trace.
    static_cast<void>(clients[0].stream.push(clients[0].inputs));
    chance(50) ? clients[0].stream.reset() : void(clients[0].stream.finish());
    while (llvm::any_of(clients, [](const Client& client) { return !client.has_ended; })) advance(streamer, clients);
    for (const Client& client : clients)
      compare(client.joined, client.inputs, str("a stream of ", client.length, " in chunks of ", options.chunk));
  }

  void check_tiles() {
    const Dims dims = draw_dims({});
    TileOptions options;
    for (const auto& [name, size] : dims) {
      if (chance(75))
        options.pieces[name] = chance(20) && dims.size() == 2 ? 1 : between(std::max<int64_t>(1, size / 5), size);
    }
    const Tensors inputs = spec.random_inputs(1, dims);
    const Buffers given(spec.inputs(dims), &inputs, is_on_device());
    options.shares = pick<int64_t>({1, 1, 2, 3, 4});
    Tensors joined;
    for (; options.share < options.shares; ++options.share) {
      const Buffers results(spec.outputs(dims), nullptr, is_on_device());
      Tiler(runner(), options).run(given.pointers, results.pointers, dims);
      add_share(joined, results.read());
    }
    compare(joined, inputs, str("tiles in ", options.shares, " shares"));
  }

  void check_lengths() {
    Dims dims = draw_dims({{"n", between(2, 6)}}), others = dims;
    others.erase("t");
    const int64_t step = spec.reach("t").step;
    Ints lengths;
    while (std::ssize(lengths) < dims["n"]) {
      // Lengths that differ by whole steps share a run.
      Dims own = draw_dims(others), alike = own;
      alike["t"] += (dims["t"] - own["t"]) % step;
      lengths.push_back(chance(5) ? 0 : chance(75) && is_valid(alike) ? alike["t"] : own["t"]);
    }
    dims["t"] = std::max(dims["t"], std::ranges::max(lengths));
    Tensors inputs = spec.random_inputs(2, dims);
    Tensor& x = inputs.at("x");
    for (int64_t i = 0, each = product(x.shape) / dims["n"]; i < std::ssize(x.values); ++i) {
      if (i % dims["t"] >= lengths[i / each]) x.values[i] = NAN;
    }
    const Buffers given(spec.inputs(dims), &inputs, is_on_device()),
        results(spec.outputs(dims), nullptr, is_on_device());
    Batcher(runner(), "t").run(given.pointers, results.pointers, dims, lengths);
    for (int64_t sample = 0; sample < dims["n"]; ++sample) check_sample(results.read(), inputs, sample, lengths);
  }

  const Spec spec;
  std::string faults;

 private:
  struct Client {
    ChunkStream stream;
    Tensors inputs;
    int64_t length, longest_chunk, pushed = 0;
    bool has_ended = false;
    Tensors joined = {};
  };

  [[nodiscard]] Runner runner() const {
    if (compiles_) return Runner::compiling(spec, weights_, is_on_gpu_ ? std::optional(Options()) : std::nullopt);
    return pipeline_ ? Runner(*pipeline_) : Runner(spec, weights_);
  }
  bool is_on_device() { return chance(70) && is_on_gpu_; }
  [[nodiscard]] bool is_valid(const Dims& dims) const {
    return error_of([&] { static_cast<void>(spec.inputs(dims)); }).empty() && meets_conditions_of_cuts(spec, dims);
  }

  Dims draw_dims(const Dims& given) {
    while (true) {
      Dims dims = given;
      for (const auto& [name, size] : spec.dims())
        dims.emplace(name, between(1, name != "t" ? size : chance(25) ? 12 : 150));
      if (is_valid(dims)) return dims;
    }
  }

  [[nodiscard]] Tensors whole_run(Tensors inputs) const {
    inputs.insert(weights_->begin(), weights_->end());
    return spec.run_on_cpu(inputs);
  }

  void compare(const Tensors& outputs, const Tensors& inputs, const std::string& what) {
    for (const auto& [name, wanted] : whole_run(inputs)) {
      const Tensor& got = outputs.at(name);
      const double error = got.shape == wanted.shape ? ir::relative_error(got.values, wanted.values) : INFINITY;
      // On the reference, each piece computes just what the whole run does.
      if (!(error <= (is_on_gpu_ ? 2 * ir::tolerance(internals(spec)) : 1e-6)))
        faults +=
            str(what, ": ", name, bracketed(got.shape), " for ", bracketed(wanted.shape), ", error ", error, "\n");
    }
  }

  void advance(Streamer& streamer, std::vector<Client>& clients) {
    std::list<Buffers> given;
    std::list<std::pair<Client*, Buffers>> results;
    std::vector<Streamer::Push> pushes;
    for (Client& client : clients) {
      if (client.has_ended || chance(20)) continue;
      const int64_t length = std::min(client.length - client.pushed, between(chance(10) ? 0 : 1, client.longest_chunk));
      const Tensors chunk = part_of(client.inputs, client.pushed, length);
      client.has_ended = (client.pushed += length) == client.length && chance(50);
      const Buffers& inputs = given.emplace_back(streamer.inputs(length), &chunk, is_on_device());
      results.emplace_back(&client, Buffers(client.stream.outputs(length, client.has_ended), nullptr, is_on_device()));
      pushes.push_back({&client.stream, inputs.pointers, length, results.back().second.pointers, client.has_ended});
    }
    streamer.push(pushes);
    for (const auto& [client, outputs] : results) append(client->joined, outputs.read());
  }

  void check_sample(const Tensors& padded, const Tensors& inputs, int64_t sample, const Ints& lengths) {
    const Tensors own = part_of(inputs, 0, lengths[sample], sample);
    const Tensors alone = lengths[sample] > 0 ? whole_run(own) : Tensors();
    const std::string what = str("sample ", sample, " of lengths ", bracketed(lengths));
    Tensors outputs;
    for (const auto& [name, tensor] : padded) {
      const int64_t length = alone.empty() ? 0 : alone.at(name).shape.back();
      const Tensor padding = part_of(tensor, length, tensor.shape.back() - length, sample);
      if (llvm::count(padding.values, 0) != std::ssize(padding.values)) faults += what + " does not end in zeros\n";
      outputs[name] = part_of(tensor, 0, length, sample);
    }
    if (!alone.empty()) compare(outputs, own, what);
  }

  bool is_on_gpu_, compiles_;
  std::shared_ptr<const Tensors> weights_ = std::make_shared<Tensors>(spec.random_weights());
  std::optional<Pipeline> pipeline_;
};

void check_trials_of(PieceTrial::Kind kind, std::initializer_list<void (PieceTrial::*)()> checks, uint64_t first_seed,
                     int count, bool is_on_gpu) {
  std::vector<std::string> reports(count);
  parallel_for(count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      PieceTrial trial(first_seed + i, is_on_gpu, kind);
      for (const auto check : checks) trial.faults += error_of([&] { (trial.*check)(); });
      if (!trial.faults.empty()) reports[i] = str("seed ", first_seed + i, "\n", trial.spec.yaml(), trial.faults);
    }
  });
  for (const std::string& report : reports) CHECK_MESSAGE(report.empty(), report);
}

}  // namespace

void check_random_pieces(uint64_t first_seed, int count, bool is_on_gpu) {
  check_trials_of(PieceTrial::OnPipeline,
                  {&PieceTrial::check_streams, &PieceTrial::check_tiles, &PieceTrial::check_lengths}, first_seed, count,
                  is_on_gpu);
}

void check_random_steps(uint64_t first_seed, int count, bool is_on_gpu) {
  check_trials_of(PieceTrial::Compiling, {&PieceTrial::check_streams}, first_seed, count, is_on_gpu);
}

void check_random_stages(uint64_t first_seed, int count, bool is_on_gpu) {
  check_trials_of(PieceTrial::WithCore, {&PieceTrial::check_tiles}, first_seed, count, is_on_gpu);
}

void check_a_stream_shared_by_threads(const Runner& of_level_spec, bool computes) {
  constexpr int64_t kPushes = 300, kLength = 41;
  const Tensors chunk{{"x", {{1, 4, kLength}, std::vector(4 * kLength, 1.5F)}}};
  for (const bool resets : {false, true}) {
    ChunkStream stream = Streamer(of_level_spec, "t", {.chunk = 8}).open();
    std::atomic<int64_t> outputs = 0, wrong = 0;
    const auto count = [&](const Tensors& results) {
      const std::vector<float>& values = results.at("output").values;
      outputs += std::ssize(values);
      wrong += llvm::count_if(values, [](float value) { return !(std::abs(value - 3) < 1e-5F); });
    };
    std::future<void> pushing = std::async(std::launch::async, [&] {
      for (int64_t i = 0; i < kPushes; ++i) count(stream.push(chunk));
    });
    while (pushing.wait_for(std::chrono::microseconds(100)) != std::future_status::ready)
      resets ? stream.reset() : count(stream.finish());
    pushing.get();
    count(stream.finish());
    // A reset drops the outputs of the last input.
    CHECK(outputs <= kPushes * kLength * 4 * 8);
    CHECK(outputs >= kPushes * (resets ? kLength - 1 : kLength) * 4 * 8);
    if (computes) CHECK(wrong == 0);
  }
}

}  // namespace upfuse::test
