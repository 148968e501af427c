#pragma once

#include <list>
#include <shared_mutex>

#include "tools/onnx/provider/graph.h"
#include "tools/onnx/provider/lanes.h"
#include "tools/onnx/translator.h"

namespace upfuse::onnx {

/// A part of a graph that upfuse runs as one node. It is compiled in its first run, when its shapes are known.
class FusedPart {
 public:
  /// Without `lanes` the CPU reference runs it.
  FusedPart(Model model, Request request, Options options, Lanes* lanes, Ort::Logger logger)
      : model_(std::move(model)),
        request_(std::move(request)),
        options_(std::move(options)),
        lanes_(lanes),
        logger_(logger) {}

  /// Any threads may call it at once.
  void run(const Ort::KernelContext& context);

 private:
  /// It serves any lengths, but not every pattern of broadcasting or of conditions.
  struct Build {
    Spec spec;
    std::optional<Pipeline> pipeline = {};
    /// For the reference.
    Tensors weights = {};
  };

  /// Null if none takes inputs of these shapes.
  const Build* find_build(const std::vector<Ints>& shapes);
  const Build& build_for(const std::vector<Ints>& shapes);

  const Model model_;
  const Request request_;
  const Options options_;
  Lanes* lanes_;
  Ort::Logger logger_;
  std::list<Build> builds_;
  std::shared_mutex builds_mutex_;
  std::mutex compiling_;
};

}  // namespace upfuse::onnx
