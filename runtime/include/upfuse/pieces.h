#pragma once

// Runs of any size, in pieces, with the result of the whole run. docs/pieces.md is the manual.
//
// Pointers are to dense tensors in the spec's dtype and layout, in the order of Spec::inputs() and Spec::outputs().
// Each may be to host or device memory. Calls on one object take turns, and none can be captured in a CUDA graph.

#include "upfuse/pipeline.h"

namespace upfuse {

namespace runtime {
class Engine;
class Streams;
struct StreamState;
}  // namespace runtime

/// What runs the pieces.
class UPFUSE_API Runner {
 public:
  /// The pipeline must stay where it is while pieces run. They need no workspace of its own.
  Runner(const Pipeline& pipeline) : spec_(pipeline.spec()), pipeline_(&pipeline) {}
  Runner(const Pipeline&&) = delete;
  /// The CPU reference, on host memory.
  Runner(Spec spec, std::shared_ptr<const Tensors> weights) : spec_(std::move(spec)), weights_(std::move(weights)) {}
  /// Whatever takes this runner compiles specs of its own, which a pipeline cannot give it: a stream's steps, which
  /// carry state, or the stages around a part that allows no cut. Without options, the CPU reference runs those.
  static Runner compiling(Spec spec, std::shared_ptr<const Tensors> weights,
                          std::optional<Options> options = Options()) {
    Runner runner(std::move(spec), std::move(weights));
    runner.compiles_ = true;
    runner.options_ = std::move(options);
    return runner;
  }

  /// A framework that has the weights and the memory.
  struct Host {
    /// Empty for the CPU reference.
    std::optional<int> device;
    /// Gives a runner of one of the first two kinds for a spec with the same weights. They may be bound later.
    std::function<Runner(const Spec&)> compile;
    /// The device's memory, aligned to 256 bytes. Until something runs, only its size matters.
    std::function<std::shared_ptr<void>(std::size_t)> allocate;
  };
  /// As `compiling`, but the host does that.
  static Runner hosted(Spec spec, Host host) {
    Runner runner = compiling(std::move(spec), nullptr, std::nullopt);
    if (host.device) runner.options_ = Options{.device = *host.device};
    runner.host_ = std::make_shared<Host>(std::move(host));
    return runner;
  }

  [[nodiscard]] const Spec& spec() const { return spec_; }

 private:
  friend runtime::Engine;

  Spec spec_;
  const Pipeline* pipeline_ = nullptr;
  std::shared_ptr<const Tensors> weights_;
  bool compiles_ = false;
  std::optional<Options> options_;
  std::shared_ptr<const Host> host_;
};

/// One input that arrives in chunks. Joined, the outputs of its pushes are those of a run on all of it.
class UPFUSE_API ChunkStream {
 public:
  ChunkStream(ChunkStream&& other) noexcept;
  ChunkStream& operator=(ChunkStream&& other) noexcept;
  ~ChunkStream();

  /// What a push of that length would give now, until the next push, finish or reset.
  [[nodiscard]] std::vector<TensorInfo> outputs(std::int64_t length, bool is_last = false) const;

  /// Writes the outputs that have become final, and returns the first one's length. It queues the work on `stream`,
  /// and waits only if a pointer is to host memory. An input without the dim must be the same in each push.
  std::int64_t push(std::span<const void* const> inputs, std::int64_t length, std::span<void* const> outputs,
                    Stream stream = nullptr);
  /// Writes the rest, and resets.
  std::int64_t finish(std::span<void* const> outputs, Stream stream = nullptr);
  /// The same two on the host.
  [[nodiscard]] Tensors push(const Tensors& inputs);
  [[nodiscard]] Tensors finish();
  /// Forgets what was pushed.
  void reset();

 private:
  friend class Streamer;
  explicit ChunkStream(std::shared_ptr<runtime::Streams> streams);

  std::shared_ptr<runtime::Streams> streams_;
  std::unique_ptr<runtime::StreamState> state_;
};

struct StreamOptions {
  /// The length of a usual push. A longer one takes several runs, and a shorter one as long as this.
  std::int64_t chunk = 32;
  /// How many streams one run may advance. Above 1 the batch must be a dim.
  std::int64_t together = 1;
  /// A stream's other dims. By default its batch is 1, and the rest have the sizes that the spec tunes for.
  Dims dims = {};
  /// With Runner::compiling, a layer's edge is carried if that spares a run this many multiplies.
  double least_saving = 2e9;
};

/// The memory in which any number of streams along one dim take their turns.
class UPFUSE_API Streamer {
 public:
  struct Push {
    ChunkStream* stream;
    /// Empty if the length is 0.
    std::span<const void* const> inputs;
    std::int64_t length;
    std::span<void* const> outputs;
    /// Finishes the stream too.
    bool is_last = false;
    /// Set to the length of the first output.
    std::int64_t written = 0;
  };

  /// Throws an Error that names the op if the spec cannot be cut along `dim`.
  Streamer(const Runner& runner, const std::string& dim, const StreamOptions& options = {});

  /// What a push of that length takes.
  [[nodiscard]] std::vector<TensorInfo> inputs(std::int64_t length) const;
  /// A stream may outlive its streamer.
  [[nodiscard]] ChunkStream open() const;
  /// Advances several of its streams together. If it refuses one, none has changed.
  void push(std::span<Push> pushes, Stream stream = nullptr);

 private:
  std::shared_ptr<runtime::Streams> streams_;
};

struct TileOptions {
  /// For some dims, the most that a piece covers, without its overlap.
  Dims pieces = {};
  /// If not 0, pieces are made small enough that they and the weights fit this much device memory.
  std::size_t memory_bytes = 0;
  /// Called after each piece, with the stage "running". If it throws, the run stops.
  std::function<void(const Progress&)> watch = {};
  /// Several tilers, each on its own GPU, can divide a run. Each writes only its share of the outputs.
  std::int64_t share = 0, shares = 1;
};

/// Runs large inputs piece by piece. It keeps its memory from run to run.
class UPFUSE_API Tiler {
 public:
  /// Throws an Error that names the op if the spec cannot be cut along one of the dims in `pieces`.
  Tiler(const Runner& runner, const TileOptions& options);
  Tiler(Tiler&& other) noexcept;
  Tiler& operator=(Tiler&& other) noexcept;
  ~Tiler();

  /// The dims of each run for inputs of these dims, overlap included.
  [[nodiscard]] Dims window(const Dims& dims) const;
  /// Waits for `stream`, and returns once the outputs are written.
  void run(std::span<const void* const> inputs, std::span<void* const> outputs, const Dims& dims,
           Stream stream = nullptr);
  [[nodiscard]] Tensors run(const Tensors& inputs);

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// Where a piece lies along one dim. A run on its window gives the whole run's outputs from `first` up to `until`.
struct PieceSpan {
  std::int64_t start, length, first;
  /// Empty where it gives all that are left.
  std::optional<std::int64_t> until;
};

/// A tiler's pieces of one share, for a caller that runs them itself. They are the first whose window `fits`, or else
/// the smallest. Along each dim they come in rising order. It compiles nothing.
UPFUSE_API std::vector<std::map<std::string, PieceSpan>> find_pieces(const Spec& spec, const Dims& dims,
                                                                     const std::function<bool(const Dims&)>& fits,
                                                                     std::int64_t share = 0, std::int64_t shares = 1);

/// A window along `dim` that gives the outputs from `first` up to `until`, as the next spec's piece may need them.
/// Equally many positions get equally long windows. Where the dim allows no cut, it is the whole.
UPFUSE_API PieceSpan find_window(const Spec& spec, const Dims& dims, const std::string& dim, std::int64_t first,
                                 std::int64_t until);

/// Runs batches whose samples have unequal lengths along one dim. The batch must be a dim too.
class UPFUSE_API Batcher {
 public:
  Batcher(const Runner& runner, const std::string& dim);
  Batcher(Batcher&& other) noexcept;
  Batcher& operator=(Batcher&& other) noexcept;
  ~Batcher();

  /// `dims` are those of the padded tensors. Each sample's outputs are as if it ran alone, followed by zeros. It waits
  /// only if a pointer is to host memory, or if its own memory has to grow.
  void run(std::span<const void* const> inputs, std::span<void* const> outputs, const Dims& dims,
           std::span<const std::int64_t> lengths, Stream stream = nullptr);
  [[nodiscard]] Tensors run(const Tensors& inputs, std::span<const std::int64_t> lengths);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace upfuse
