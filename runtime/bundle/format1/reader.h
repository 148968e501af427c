#pragma once

#include "runtime/bundle/stored_plan.h"

namespace upfuse::runtime::format1 {

/// The plans of an archive of format 1, in today's terms. They keep their cubins, and pack their weights on the host.
std::vector<StoredPlan> read_plans(Archive& archive, const ir::Spec& spec);

}  // namespace upfuse::runtime::format1
