#pragma once

// Joins tiles that follow each other into chains, whose intermediates are never stored, where that is quicker.

#include "compiler/partition/fusion.h"
#include "compiler/partition/partition.h"

namespace upfuse::compiler {

std::vector<Fusion> join_chains(const ir::Spec& spec, const ir::Graph& graph, std::vector<Fusion> fusions,
                                const Target& target, const Forecaster& forecaster);

}  // namespace upfuse::compiler
