#include "upfuse/checkpoint.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Regex.h>

#include <cmath>

#include "ir/spec/spec.h"
#include "ir/text.h"
#include "runtime/api/checkpoint_reader.h"
#include "runtime/files/safetensors.h"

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

bool holds(const TensorRecords& records, const std::string& name, const Ints& shape) {
  const auto fits = [&](const std::string& key) { return records.contains(key) && records.at(key).shape == shape; };
  return fits(name) || llvm::any_of(weight_norm_names(name), [&](const auto& halves) {
           return records.contains(halves.first) && fits(halves.second);
         });
}

/// How many shards a name such as model-00001-of-00003.safetensors speaks of, or else 0.
size_t shard_count(const std::string& path) {
  llvm::SmallVector<llvm::StringRef> groups;
  size_t count = 0;
  if (llvm::Regex("-[0-9]+-of-([0-9]+)\\.safetensors$").match(path, &groups)) groups[1].getAsInteger(10, count);
  return count;
}

}  // namespace

std::string checkpoint_name(const std::string& prefix, const std::string& name) {
  return str(prefix, !prefix.empty() && llvm::isAlnum(prefix.back()) ? "." : "", name);
}

Tensors CheckpointReader::read(const std::string& path, const std::set<std::string>& also) {
  std::set<std::string> wanted = also;
  wanted.insert("");  // no name at all would ask for every tensor
  for (const TensorInfo& info : weights_) {
    const std::string name = checkpoint_name(prefix_, info.name);
    wanted.insert(name);
    for (const auto& [lengths, direction] : weight_norm_names(name)) wanted.insert({lengths, direction});
  }
  auto [stored, records] = read_safetensors(path, wanted);
  paths_.insert(path);
  records_.merge(records);
  Tensors weights;
  for (const TensorInfo& info : weights_) {
    const std::string name = checkpoint_name(prefix_, info.name);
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

std::vector<std::string> CheckpointReader::prefixes_of(const std::vector<TensorInfo>& weights) const {
  std::vector<std::string> endings{weights[0].name};
  for (const auto& halves : weight_norm_names(weights[0].name)) endings.push_back(halves.second);
  std::set<std::string> prefixes;
  for (const std::string& stored : llvm::make_first_range(records_)) {
    for (const std::string& ending : endings) {
      if (!stored.ends_with(ending)) continue;
      std::string prefix = stored.substr(0, stored.size() - ending.size());
      if (prefix.size() > 1 && prefix.back() == '.' && llvm::isAlnum(prefix[prefix.size() - 2])) prefix.pop_back();
      const auto is_held = [&](const TensorInfo& info) {
        return holds(records_, checkpoint_name(prefix, info.name), info.shape);
      };
      if (llvm::all_of(weights, is_held)) prefixes.insert(prefix);
    }
  }
  std::vector<std::string> ranked(prefixes.begin(), prefixes.end());
  // The likeliest is the user's own, inside a wrapper such as DataParallel.
  std::stable_partition(ranked.begin(), ranked.end(), [&](const std::string& prefix) {
    return checkpoint_name(prefix, "").ends_with(checkpoint_name(prefix_, ""));
  });
  return ranked;
}

std::string CheckpointReader::advice_on(const std::vector<TensorInfo>& missing, const std::string& option) const {
  constexpr size_t kMostListed = 4;
  // Another prefix must also find what this one does, but not what came from elsewhere.
  std::vector<TensorInfo> needed = missing;
  llvm::copy_if(weights_, std::back_inserter(needed), [&](const TensorInfo& info) {
    return holds(records_, checkpoint_name(prefix_, info.name), info.shape);
  });
  if (const std::vector<std::string> prefixes = prefixes_of(needed); !prefixes.empty()) {
    std::vector<std::string> listed;
    for (size_t i = 0; i < std::min(prefixes.size(), kMostListed); ++i) listed.push_back(quote(prefixes[i]));
    if (prefixes.size() > kMostListed) listed.push_back(str(prefixes.size() - kMostListed, " others"));
    if (listed == std::vector{quote("")}) return str("; every weight is found without ", option);
    return str("; every weight is found with ", option, " ", join(listed, " or "));
  }
  for (const std::string& path : paths_) {
    if (shard_count(path) > paths_.size())
      return str("; ", quote(path), " is only one of ", shard_count(path), " shards");
  }
  return "";
}

void CheckpointReader::require_weights(const Tensors& found, const std::string& complaint,
                                       const std::string& option) const {
  std::vector<TensorInfo> missing = weights_;
  std::erase_if(missing, [&](const TensorInfo& info) { return found.contains(info.name); });
  if (missing.empty()) return;
  fail(complaint, quote(checkpoint_name(prefix_, missing[0].name)), " of shape ", bracketed(missing[0].shape),
       advice_on(missing, option));
}

Tensors load_weights(const Spec& spec, const std::string& path, const std::string& prefix,
                     const std::set<std::string>& also) {
  return CheckpointReader(spec, prefix).read(path, also);
}

Tensors load_all_weights(const Spec& spec, const std::string& path, const std::string& prefix) {
  CheckpointReader reader(spec, prefix);
  Tensors weights = reader.read(path);
  reader.require_weights(weights, quote(path) + " has no tensor ", "the prefix");
  return weights;
}

}  // namespace upfuse
