#include "compiler/passes/matmul.h"

#include <numeric>

namespace upfuse::compiler {
namespace {

using namespace ir;

NodeId with_rank(Graph& graph, NodeId id, size_t rank) {
  Shape shape = graph[id].shape;
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return graph.reshape(id, shape);
}

NodeId transposed(Graph& graph, NodeId id) {
  std::vector<int> order(graph[id].rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-2], order.back());
  return graph.permute(id, order);
}

/// Cuts the last axis into `shares` along a new first one. Zeros fill up the last shares.
NodeId in_shares(Graph& graph, NodeId id, const Size& depth, int64_t shares) {
  Shape shape = graph[id].shape;
  shape.back() = ceil_div(depth, shares);
  shape.insert(shape.begin(), shares);
  IndexMap map = IndexMap::identity(shape);
  map.coordinates.back() = map.coordinates[0] * shape.back() + map.coordinates.back();
  map.coordinates.erase(map.coordinates.begin());
  if (!depth.is_multiple_of(shares)) map.extend(graph[id].rank() - 1, depth, Boundary::Constant);
  return graph.add({Reindex{map}, {id}, shape});
}

/// Above 1 where the sums are long, and too few to fill a card.
int64_t count_shares(const Shape& shape, const Size& depth, bool has_tensor_cores) {
  // Without tensor cores a block is small and slow, and several of them hide each other's loads.
  const int64_t tile = has_tensor_cores ? 128 : 64, enough_tiles = has_tensor_cores ? 256 : 1024;
  const int64_t shortest_share = has_tensor_cores ? 256 : 32;
  constexpr int64_t kFewestShares = 4;
  Ints tiles = hints(shape);
  for (int64_t& size : std::span(tiles).last(2)) size = ceil_div(size, tile);
  const int64_t shares = std::min(enough_tiles / product(tiles), depth.hint() / shortest_share);
  return shares >= kFewestShares && shape.size() < 2 + MatMul::kMostBatchAxes ? shares : 1;
}

}  // namespace

NodeId multiply_matrices(Graph& graph, const MatMulOp& op, NodeId x, const std::vector<NodeId>& nodes,
                         const Shape& shape) {
  MatMul matmul{op.dtype, op.dtype != DType::Float32 || op.math == Math::Tf32, op.scale, op.is_causal};
  const NodeId left = with_rank(graph, x, shape.size()), other = with_rank(graph, nodes[op.other], shape.size());
  const NodeId addend = op.addend ? nodes[*op.addend] : graph.constant(0);
  if (op.value) {
    const NodeId values = transposed(graph, with_rank(graph, nodes[*op.value], shape.size()));
    return graph.add({matmul, {left, other, addend, values}, shape, op.dtype});
  }
  const NodeId right = transposed(graph, other);
  const Size depth = graph[left].shape.back();
  const int64_t shares = count_shares(shape, depth, matmul.allows_tensor_cores);
  if (shares == 1) return graph.add({matmul, {left, right, addend}, shape, op.dtype});

  Shape shared = shape;
  shared.insert(shared.begin(), shares);
  const NodeId terms =
      graph.add({matmul,
                 {in_shares(graph, left, depth, shares), in_shares(graph, right, depth, shares), graph.constant(0)},
                 shared});
  const NodeId sum = graph.apply("add", {graph.reduce(terms, {Reducer::Sum, {0}}), addend});
  return graph.reshape(graph.copy(sum, op.dtype), shape);
}

}  // namespace upfuse::compiler
