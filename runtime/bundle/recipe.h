#pragma once

// Cuts a plan loose from the compiler's graph, and checks it when it comes back.

#include "runtime/cache/kernel_cache.h"

namespace upfuse::runtime {

/// The nodes that the plan's constants are made from, operands first. The constants then point into this list.
std::vector<ir::Node> extract_recipe(compiler::Plan& plan);

/// Makes those nodes the plan's graph. Both throw an Error if something points nowhere.
void adopt_recipe(compiler::Plan& plan, std::vector<ir::Node> recipe);
void check_fits(const ir::Spec& spec, const compiler::Plan& plan, const std::vector<Cubin>& cubins);

}  // namespace upfuse::runtime
