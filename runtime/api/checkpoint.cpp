#include "upfuse/checkpoint.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>

#include "ir/spec/spec.h"
#include "ir/text.h"
#include "upfuse/files.h"

namespace upfuse {
namespace {

/// The names of a weight's lengths and its direction: by torch.nn.utils.weight_norm, and by its parametrization.
std::vector<std::pair<std::string, std::string>> weight_norm_names(const std::string& name) {
  const size_t leaf = name.rfind('.') + 1;
  const std::string original = str(name.substr(0, leaf), "parametrizations.", name.substr(leaf), ".original");
  return {{name + "_g", name + "_v"}, {original + "0", original + "1"}};
}

/// `lengths` is one number, or has one for each index along one axis.
Tensor fold_weight_norm(const std::string& name, const Tensor& lengths, Tensor direction) {
  const size_t count = lengths.values.size();
  const size_t axis = std::find(lengths.shape.begin(), lengths.shape.end(), count) - lengths.shape.begin();
  if (count != 1 && (lengths.shape.size() != direction.shape.size() || axis == lengths.shape.size() ||
                     lengths.shape[axis] != direction.shape[axis])) {
    fail("tensor ", quote(name), " has shape ", bracketed(lengths.shape), ", which is no weight norm of ",
         bracketed(direction.shape));
  }
  const int64_t stride = count == 1 ? 1 : product(std::span(direction.shape).subspan(axis + 1));
  std::vector<float>& values = direction.values;
  std::vector<double> squares(count);
  for (size_t i = 0; i < values.size(); ++i) squares[i / stride % count] += double{values[i]} * values[i];
  for (size_t i = 0; i < values.size(); ++i)
    values[i] =
        static_cast<float>(values[i] / std::sqrt(squares[i / stride % count]) * lengths.values[i / stride % count]);
  direction.dtype = DType::Float32;
  return direction;
}

}  // namespace

std::string checkpoint_name(const std::string& prefix, const std::string& name) {
  return str(prefix, !prefix.empty() && llvm::isAlnum(prefix.back()) ? "." : "", name);
}

Tensors load_weights(const Spec& spec, const std::string& path, const std::string& prefix,
                     const std::set<std::string>& also) {
  std::set<std::string> wanted = also;
  wanted.insert("");  // no name at all would ask for every tensor
  for (const TensorInfo& info : spec.weights()) {
    const std::string name = checkpoint_name(prefix, info.name);
    wanted.insert(name);
    for (const auto& [lengths, direction] : weight_norm_names(name)) wanted.insert({lengths, direction});
  }
  Tensors stored = load_safetensors(path, wanted);
  Tensors weights;
  for (const TensorInfo& info : spec.weights()) {
    const std::string name = checkpoint_name(prefix, info.name);
    for (const auto& [lengths, direction] : weight_norm_names(name)) {
      if (!stored.contains(lengths) || !stored.contains(direction) || stored.contains(name)) continue;
      ir::require_shape(stored.at(direction), {direction, info.shape});
      weights[info.name] = fold_weight_norm(lengths, stored.at(lengths), stored.at(direction));
    }
    if (stored.contains(name)) weights[info.name] = stored.at(name);
  }
  for (const std::string& name : also) weights.insert(stored.extract(name));
  return weights;
}

}  // namespace upfuse
