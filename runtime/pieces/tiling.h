#pragma once

// Tiles: windows of one shape, so that all runs share their kernels' arguments. One is copied while another runs.

#include "runtime/pieces/engine.h"

namespace upfuse::runtime {

/// How one dim is cut.
struct Division {
  struct Span {
    /// Of the window, and the cuts between which it gives outputs. The last one gives all that are left.
    int64_t start = 0, first = 0, until = kEnd;
  };
  static constexpr int64_t kEnd = INT64_MAX;

  const ir::Cuts* cuts;
  int64_t whole, window;
  /// Where `whole` lies, if it is one window of a coarser division.
  Span within = {};

  /// How far each window lies behind the one before.
  [[nodiscard]] int64_t advance() const { return cuts->last_cut(window) - cuts->margin(); }
  [[nodiscard]] int64_t count() const { return window == whole ? 1 : 1 + ceil_div(whole - window, advance()); }
  [[nodiscard]] Span span(int64_t index) const;
};

/// One for each dim.
using Divisions = std::vector<Division>;

using Accepts = llvm::function_ref<bool(const Ints&)>;

/// The shortest window that gives so many positions. It may end with the input, which sets its remainder.
int64_t window_for(const ir::Cuts& cuts, Ints dims, int64_t positions, Accepts accepts);

Ints window_of(const Divisions& divisions);
int64_t count_of(const Divisions& divisions);
/// A piece's place along each dim.
Ints indices_of(const Divisions& divisions, int64_t piece);
/// How many pieces are under way at once.
int64_t slots_of(const Divisions& divisions);

/// The tiles of one spec.
class Tiling {
 public:
  /// `cuts` has those of each dim.
  Tiling(Routine routine, std::vector<ir::Cuts> cuts) : routine(std::move(routine)), cuts_(std::move(cuts)) {}

  /// All of a run, in one piece.
  [[nodiscard]] Divisions undivided(const Ints& dims) const;
  /// One share of it, in one piece. It depends on the spec alone, so all GPUs agree. A small run may leave it none.
  [[nodiscard]] std::optional<Divisions> share_of(const Ints& dims, int64_t share, int64_t shares) const;
  /// Cuts it into pieces of at most these sizes, and further until they fit the budget beside `other_bytes`.
  void divide(Divisions& divisions, const Dims& pieces, size_t budget, size_t other_bytes) const;
  /// Cuts it further until it `fits`. Returns false if the smallest pieces do not.
  bool refine(Divisions& divisions, llvm::function_ref<bool()> fits) const;
  /// `tensors` has one for each port. An output without data is not written. It returns once the others are.
  void run(Engine& engine, const Divisions& divisions, std::span<const View> tensors, CUstream stream,
           llvm::function_ref<void()> after_piece);

  Routine routine;

 private:
  [[nodiscard]] std::string obstacles_at(const Ints& dims) const;
  [[nodiscard]] std::optional<Division> finer(const Divisions& divisions) const;
  void copy(Engine& engine, const Divisions& divisions, int64_t piece, const Port& port, View tensor) const;

  std::vector<ir::Cuts> cuts_;
};

}  // namespace upfuse::runtime
