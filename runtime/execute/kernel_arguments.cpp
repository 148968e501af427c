#include "runtime/execute/kernel_arguments.h"

#include <bit>

#include "ir/text.h"

namespace upfuse::runtime {
namespace {

using namespace compiler::argument;

TensorMapShape shape_at(const TensorMap& map, std::span<const int64_t> dims) {
  const auto size = static_cast<int64_t>(size_of(map.dtype));
  TensorMapShape shape{map.dtype,
                       map.offset.at(dims) * size,
                       {},
                       {},
                       {map.box.begin(), map.box.end()},
                       {map.steps.begin(), map.steps.end()},
                       map.swizzle_bytes,
                       map.rounds_to_tf32};
  for (const Size& length : map.sizes) shape.sizes.push_back(length.at(dims));
  for (const Size& stride : map.strides) shape.strides.push_back(stride.at(dims) * size);
  return shape;
}

}  // namespace

KernelArguments::KernelArguments(const compiler::Step& step, std::span<const int64_t> dims) {
  constexpr int64_t kMapWords = 16, kMapAlignment = 8;
  for (const compiler::Argument& argument : step.launch()->arguments) {
    if (const auto* map = std::get_if<TensorMap>(&argument)) {
      const size_t word = round_up(std::ssize(words_), kMapAlignment);
      maps_.emplace_back(Hole{word, step.buffers[map->slot]}, shape_at(*map, dims));
      words_.resize(word + kMapWords);
      continue;
    }
    if (const auto* pointer = std::get_if<Pointer>(&argument))
      pointers_.push_back({words_.size(), step.buffers[pointer->slot]});
    if (const auto* format = std::get_if<Format>(&argument))
      formats_.push_back({words_.size(), step.buffers[format->slot]});
    const auto* number = std::get_if<Number>(&argument);
    words_.push_back(number != nullptr ? number->value.at(dims) : 0);
  }
  if (words_.size() > kMostWords) fail("a kernel has more arguments than CUDA can pass");
}

std::span<const int64_t> KernelArguments::fill(Block& block, llvm::function_ref<Location(compiler::BufferId)> locate,
                                               Encoder encode) const {
  std::copy(words_.begin(), words_.end(), block.words);
  for (const Hole& hole : pointers_) block.words[hole.word] = std::bit_cast<int64_t>(locate(hole.buffer).address);
  for (const Hole& hole : formats_) {
    const Location location = locate(hole.buffer);
    block.words[hole.word] = Format::code(location.dtype, location.layout);
  }
  for (const auto& [hole, shape] : maps_)
    encode(&block.words[hole.word], static_cast<const char*>(locate(hole.buffer).address) + shape.offset, shape);
  return {block.words, words_.size()};
}

}  // namespace upfuse::runtime
