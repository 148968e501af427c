#include "compiler/kernels/chain/chain.h"
#include "compiler/kernels/cudnn/cudnn.h"
#include "compiler/kernels/fma/fma.h"
#include "compiler/kernels/load/load.h"
#include "compiler/kernels/map/map.h"
#include "compiler/kernels/rows/rows.h"
#include "compiler/kernels/tensor_core/tensor_core.h"
#include "compiler/kernels/tma/tma.h"
#include "compiler/search/search.h"

namespace upfuse::compiler {

std::span<const Family* const> families() {
  // The likelier winners come first, since a good schedule lets the others be passed over.
  static constexpr std::array kFamilies{&kCudnnFamily, &kTmaFamily, &kTensorCoreFamily, &kFmaFamily,     &kLoadFamily,
                                        &kRowsFamily,  &kMapFamily, &kChainFamily,      &kCutChainFamily};
  return kFamilies;
}

}  // namespace upfuse::compiler
