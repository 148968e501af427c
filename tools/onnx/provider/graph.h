#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "tools/onnx/model/model.h"

namespace upfuse::onnx {

/// Settled. Whatever a node reads that is neither a result nor a constant is one of its inputs.
Model model_of(Ort::ConstGraph graph);

/// Empty for one that is left out.
std::vector<std::string> names_of(const std::vector<Ort::ConstValueInfo>& tensors);

}  // namespace upfuse::onnx
