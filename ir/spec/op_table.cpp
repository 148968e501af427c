#include "ir/spec/op_table.h"

#include "ir/spec/op_readers.h"

namespace upfuse::ir {
namespace {

OpInfo pointwise_op(const Function& function) {
  if (function.use == Function::Binary) return {function.name, read_binary, {"other"}, true};
  OpInfo info{function.name, read_unary, {}, function.parameters.size() == 1};
  for (const Function::Parameter& parameter : function.parameters) info.keys.emplace_back(parameter.name);
  if (function.name == "gelu") info.keys.emplace_back("approximate");
  return info;
}

std::vector<OpInfo> make_table() {
  // clang-format off
  std::vector<OpInfo> table = {
      {"conv_transpose", read_conv, {"out_channels", "kernel_size", "stride", "padding", "output_padding", "dilation",
                                     "groups", "bias", "in_channels"}, false, true},
      {"conv", read_conv, {"out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "bias",
                           "in_channels"}, false, true},
      {"prelu", read_prelu, {"num_parameters"}},
      {"avg_pool", read_pool, {"kernel_size", "stride", "padding", "ceil_mode", "count_include_pad"}, true, true},
      {"max_pool", read_pool, {"kernel_size", "stride", "padding", "dilation", "ceil_mode"}, true, true},
      {"adaptive_avg_pool", read_adaptive_pool, {"output_size"}, true, true},
      {"softmax", read_softmax, {"dim"}, true},
      {"log_softmax", read_softmax, {"dim"}, true},
      {"sum", read_reduction, {"dim", "keepdim"}, true},
      {"mean", read_reduction, {"dim", "keepdim"}, true},
      {"amax", read_reduction, {"dim", "keepdim"}, true},
      {"amin", read_reduction, {"dim", "keepdim"}, true},
      {"logsumexp", read_reduction, {"dim", "keepdim"}, true},
      {"batch_norm", read_batch_norm, {"eps", "affine", "training"}, false, true},
      {"group_norm", read_group_norm, {"num_groups", "eps", "affine"}, true, true},
      {"instance_norm", read_instance_norm, {"eps", "affine"}, false, true},
      {"layer_norm", read_layer_norm, {"dim", "eps", "affine"}, true, true},
      {"slice", read_slice, {"dim", "start", "end"}},
      {"pad", read_pad, {"pad", "mode", "value"}, true},
      {"cat", read_cat, {"inputs", "dim"}},
  };
  // clang-format on
  for (const Function& function : functions()) {
    if (function.use != Function::Internal) table.push_back(pointwise_op(function));
  }
  return table;
}

}  // namespace

std::span<const OpInfo> op_table() {
  static const std::vector<OpInfo> table = make_table();
  return table;
}

}  // namespace upfuse::ir
