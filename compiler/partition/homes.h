#pragma once

// A concatenation along the channels costs nothing where each piece is stored in it by the kernel that computes it.
// The piece's other readers find it there.

#include "compiler/partition/fusion.h"

namespace upfuse::compiler {

/// A range of a concatenation's channels.
struct Home {
  ir::NodeId concat;
  Size first_channel;
};

/// For stored pieces, and for concatenations whose pieces already lie side by side in a wider one.
std::map<ir::NodeId, Home> find_homes(const ir::Graph& graph, const std::vector<Fusion>& fusions,
                                      const std::vector<Layout>& layouts);

}  // namespace upfuse::compiler
