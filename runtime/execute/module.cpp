#include "runtime/execute/module.h"

#include <llvm/ADT/SmallVector.h>

#include "ir/text.h"

namespace upfuse::runtime {

void encode_tensor_map(void* map, const void* address, const TensorMapShape& shape) {
  const CUtensorMapDataType type = shape.rounds_to_tf32            ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                   : shape.dtype == DType::Float32 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32
                                   : shape.dtype == DType::Float16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                                                   : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  const CUtensorMapSwizzle swizzle = shape.swizzle_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : shape.swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                     : shape.swizzle_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                                 : CU_TENSOR_MAP_SWIZZLE_NONE;
  CUtensorMap encoded{};
  check(driver().cuTensorMapEncodeTiled(&encoded, type, shape.sizes.size(), const_cast<void*>(address),
                                        shape.sizes.data(), shape.strides.data() + 1, shape.box.data(),
                                        shape.steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describing a tensor to the copy engine");
  std::memcpy(map, &encoded, sizeof(encoded));
}

Module::Module(const std::string& cubin, const std::string& name, const compiler::Launch& launch)
    : module_(nullptr, driver().cuModuleUnload), threads_(launch.threads), shared_bytes_(launch.shared_bytes) {
  const Driver& api = driver();
  constexpr const char* kLoading = "loading a kernel";
  CUmodule module = nullptr;
  check(api.cuModuleLoadData(&module, cubin.data()), kLoading);
  module_.reset(module);
  check(api.cuModuleGetFunction(&function_, module, name.c_str()), kLoading);
  check(api.cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                               static_cast<int>(launch.shared_bytes)),
        kLoading);
  int registers = 0;
  check(api.cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function_), kLoading);
  ensure(registers >= launch.required_registers, name, " starts with ", registers, " registers, not ",
         launch.required_registers);
}

void Module::launch(const compiler::Launch& launch, const Geometry::Step& sized,
                    llvm::function_ref<Location(compiler::BufferId)> locate, CUstream stream) const {
  KernelArguments::Block block;
  sized.arguments.fill(block, locate, encode_tensor_map);
  this->launch(sized.blocks, &block, stream, sized.starts_early, launch.cluster_blocks);
}

void Module::launch(int64_t blocks, void* parameter, CUstream stream, bool starts_early, int64_t cluster_blocks) const {
  llvm::SmallVector<CUlaunchAttribute, 2> attributes;
  if (cluster_blocks > 1) {
    attributes.emplace_back().id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes.back().value.clusterDim = {static_cast<unsigned>(cluster_blocks), 1, 1};
  }
  if (starts_early) {
    attributes.emplace_back().id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes.back().value.programmaticStreamSerializationAllowed = 1;
  }
  const CUlaunchConfig config{
      static_cast<unsigned>(blocks),           1, 1, threads_, 1, 1, shared_bytes_, stream, attributes.data(),
      static_cast<unsigned>(attributes.size())};
  check(driver().cuLaunchKernelEx(&config, function_, &parameter, nullptr), "launching a kernel");
}

CUgraphNodeParams Module::node(int64_t blocks, void** parameter) const {
  CUgraphNodeParams node{};
  node.type = CU_GRAPH_NODE_TYPE_KERNEL;
  node.kernel = {function_, static_cast<unsigned>(blocks), 1, 1, threads_, 1, 1, shared_bytes_, parameter, {}, {}, {}};
  return node;
}

}  // namespace upfuse::runtime
