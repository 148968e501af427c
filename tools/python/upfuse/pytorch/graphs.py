"""What the translator needs to know of an FX graph, whether torch.export or Dynamo made it."""

import abc
import operator
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from upfuse._core import Error

Size = Any  # An int or a torch.SymInt.
Formula = Any  # A SymPy expression.


class Unsupported(Error):
    """No spec can say this."""


def same_size(a: Size, b: Size) -> bool:
    """Whether the sizes are equal at every run. Unlike ==, it adds no guard."""
    return statically_known_true(a == b)


def same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(same_size, a, b))


def fixed(size: Size) -> int | None:
    """The size, unless it may change from run to run."""
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_number else None


def hint_of(size: Size) -> int:
    """The size in the traced call, or 0 if it depends on data."""
    return size if isinstance(size, int) else size.node.hint or 0


def example(node: Node) -> Any:
    """The node's result, as fake tensors. An assignment to a slice counts as an op in place."""
    if node.target is operator.setitem:
        return example(node.args[0])
    return node.meta.get("example_value", node.meta.get("val"))


def storages_of(node: Node) -> set[torch.UntypedStorage]:
    tensors = (leaf for leaf in tree_leaves(example(node)) if isinstance(leaf, torch.Tensor))
    return {tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided}


def op_name(call: Node) -> str:
    """The ATen op without its overload, and without the underscore of an in-place form."""
    if call.target is operator.getitem:
        return "getitem"
    if getattr(call.target, "namespace", None) != "aten":
        return str(call.target)
    return call.target.overloadpacket.__name__.removesuffix("_")


def arguments_of(call: Node) -> dict[str, Any]:
    """All arguments of an ATen call by name, defaults included."""
    arguments = {}
    for index, formal in enumerate(call.target._schema.arguments):
        given = index < len(call.args)
        arguments[formal.name] = call.args[index] if given else call.kwargs.get(formal.name, formal.default_value)
    return arguments


def is_in_place(call: Node) -> bool:
    return call.target is not operator.getitem and call.target._schema.is_mutable and op_name(call) != "detach"


def updates_statistics(call: Node) -> bool:
    """The schemas of these norms do not admit that they write to their running statistics."""
    switch = {"batch_norm": "training", "native_batch_norm": "training", "instance_norm": "use_input_stats"}
    if op_name(call) not in switch:
        return False
    arguments = arguments_of(call)
    return arguments[switch[op_name(call)]] and arguments["running_mean"] is not None


def written_by(call: Node) -> list[Node]:
    """The arguments whose memory a call may change. Without a schema, that is all of them."""
    if call.target is operator.getitem or op_name(call) == "detach":
        return []
    if not hasattr(call.target, "_schema"):
        return call.all_input_nodes
    keys = [formal.name for formal in call.target._schema.arguments if formal.alias_info and formal.alias_info.is_write]
    keys += ["running_mean", "running_var"] if updates_statistics(call) else []
    written: list[Node] = []
    map_arg([arguments_of(call)[key] for key in keys], written.append)
    return written


def is_pure(call: Node) -> bool:
    if call.target is operator.getitem:
        return True
    return getattr(call.target, "namespace", None) == "aten" and not is_in_place(call) and not updates_statistics(call)


def is_repeatable(call: Node) -> bool:
    if not is_pure(call) or "empty" in op_name(call):
        return False
    return torch.Tag.nondeterministic_seeded not in getattr(call.target, "tags", ())


class Expansion(NamedTuple):
    """A node as ATen calls from before PyTorch's dispatcher, which are the same for every device."""

    calls: list[Node]
    # The node of the outer graph for which each placeholder among the calls' arguments stands.
    sources: dict[Node, Node]
    result: Any


class Graph(abc.ABC):
    # Whether a spec may leave out writes to inputs and running statistics.
    drops_side_effects: bool
    # Whether PyTorch traces again when something that the translator read turns out otherwise.
    can_guard: bool

    @abc.abstractmethod
    def expand(self, node: Node) -> Expansion: ...

    @abc.abstractmethod
    def is_constant(self, node: Node) -> bool:
        """Whether the node depends on the module's weights alone."""

    @abc.abstractmethod
    def is_pure(self, node: Node) -> bool:
        """Whether the node may run earlier or later than a region that it does not read."""

    @abc.abstractmethod
    def op_names(self, node: Node) -> set[str]: ...

    def is_param(self, node: Node) -> bool:
        """Whether an operand is bound with the weights, and not passed at each run."""
        return self.is_constant(node)

    def may_restride(self, node: Node, taken: Set[Node]) -> bool:
        """Whether the node's readers do as well with other strides than PyTorch gives it, as those in regions do."""
        return node.users.keys() <= taken

    def may_share(self, node: Node, taken: Set[Node]) -> bool:
        """Whether it may be one tensor with other such nodes of the same value, since nothing writes to those."""
        return False

    def layout_for_all(self) -> str | None:
        """For its regions, in the place of the layout that PyTorch gives their first convolutions."""
        return None

    def closed_state(self) -> dict[Node, Node]:
        """The inputs that only earlier runs have written, each with the result that replaces it."""
        return {}

    def needs_gradients(self, module: torch.fx.GraphModule) -> bool:
        return False

    def checkpoint_names(self) -> dict[Node, str]:
        return {}
