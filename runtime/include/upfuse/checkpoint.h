#pragma once

#include <set>

#include "upfuse/spec.h"

namespace upfuse {

/// A weight's name in a checkpoint. A prefix that ends in a letter or a digit gets a dot.
UPFUSE_API std::string checkpoint_name(const std::string& prefix, const std::string& name);

/// Those of the spec's weights that a safetensors file holds under `prefix`, by the spec's names. A weight that
/// PyTorch's weight norm has split in two is put together. Of the other tensors it reads only those named in `also`.
UPFUSE_API Tensors load_weights(const Spec& spec, const std::string& path, const std::string& prefix = "",
                                const std::set<std::string>& also = {});

/// The same, but a missing weight is an Error, which names the prefixes under which the file does hold them all.
UPFUSE_API Tensors load_all_weights(const Spec& spec, const std::string& path, const std::string& prefix = "");

}  // namespace upfuse
