"""One call of a module, through torch.export, as a graph that runs by itself."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._python_dispatch import _disable_current_modes

from upfuse._core import Error
from upfuse.pytorch.conditions import assumptions_of
from upfuse.pytorch.exporting import refuse_state, use_trace
from upfuse.pytorch.flat_calls import TRACED, FlatCall, FlatModule, Results, standing_in
from upfuse.pytorch.graphs import Formula, Unsupported, example, hint_of, op_name, storages_of, written_by
from upfuse.pytorch.importer import ExportedGraph
from upfuse.pytorch.interfaces import Form, Interface, Literal, Source, Table, formula_of
from upfuse.pytorch.layouts import layout_of
from upfuse.pytorch.literals import held_integers
from upfuse.pytorch.recurrent import recurrent_stand_ins
from upfuse.pytorch.snapshot import Snapshot, values_of
from upfuse.pytorch.splits import divides_sizes
from upfuse.pytorch.state import written_state
from upfuse.pytorch.tables import TableFinder
from upfuse.pytorch.threads import export_lock
from upfuse.pytorch.translator import module_path

# The trace's assumptions are checked before a call instead.
ASSERTIONS = ("_assert_scalar", "_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")


class TracedGraph(ExportedGraph):
    """PyTorch runs what no region takes, side effects included."""

    drops_side_effects = False

    def __init__(self, program: ExportedProgram, returned: int, closed_state: dict[Node, Node] | None) -> None:
        """`returned` counts the results that are not state. Without `closed_state`, other code may change that."""
        super().__init__(program)
        results, self._closed_state = self.nodes[-1].args[0], closed_state or {}
        self._state = set(results[returned:]) - set(results[:returned])
        self._only_read = set() if closed_state is None else self._state.difference(closed_state.values())
        self._is_mostly_state = elements_of(self._state) > elements_of(results[:returned])

    def checkpoint_names(self) -> dict[Node, str]:
        return {}

    def may_restride(self, node: Node, taken: Set[Node]) -> bool:
        return all(user in taken or (user.op == "output" and node in self._state) for user in node.users)

    def may_share(self, node: Node, taken: Set[Node]) -> bool:
        return node in self._only_read and self.may_restride(node, taken)

    def layout_for_all(self) -> str | None:
        """State goes from one step to the next as convolutions read it, if that saves more than the rest costs."""
        return "channels_last" if self._is_mostly_state else None

    def closed_state(self) -> dict[Node, Node]:
        return self._closed_state


def elements_of(results: Iterable[Any]) -> int:
    values = (example(result) for result in results if isinstance(result, Node))
    return sum(hint_of(value.numel()) for value in values if isinstance(value, torch.Tensor))


def require_plain_sizes(graph: torch.fx.Graph) -> None:
    """A quotient of two sizes would end each region."""
    tensors = (value for value in map(example, graph.nodes) if isinstance(value, torch.Tensor))
    for formula in {formula_of(size) for tensor in tensors for size in tensor.shape}:
        if divides_sizes(formula):
            raise Error(f"a spec has no size {formula}")


def take_sizes_as_arguments(graph: torch.fx.Graph) -> list[Formula]:
    """Then no node reads a tensor for its size alone, and no call computes or checks sizes. Returns the formulas."""
    arguments: dict[Formula, Node] = {}
    first = next(node for node in graph.nodes if node.op != "placeholder")
    for node in reversed(list(graph.nodes)):
        value = example(node)
        is_number = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool | int | float)
        if node.op != "call_function":
            continue
        if free_unbacked_symbols(value if value is not None and not isinstance(value, int | float) else ()):
            raise Unsupported(f"the result of {op_name(node)} has a size or a value that depends on data")
        if isinstance(value, torch.SymInt | int) and node.users and not isinstance(value, bool):
            if formula_of(value) not in arguments:
                with graph.inserting_before(first):
                    arguments[formula_of(value)] = graph.placeholder(f"size_{len(arguments)}")
                arguments[formula_of(value)].meta["val"] = value
            node.replace_all_uses_with(arguments[formula_of(value)])
        if op_name(node) in ASSERTIONS or (is_number and not node.users):
            graph.erase_node(node)
    return list(arguments)


def name_layers(graph: torch.fx.Graph, path: str) -> None:
    """By their paths in the whole model, after a first word for it."""
    for node in graph.nodes:
        inner = module_path(node).split(".")[1:]
        node.meta["nn_module_stack"] = {"": (".".join(filter(None, ["model", path, *inner])), None)}


def take_tables_as_arguments(graph: torch.fx.Graph, tables: Iterable[Node]) -> None:
    for node in tables:
        with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
            argument = graph.placeholder("table")
        argument.meta["val"] = example(node)
        node.replace_all_uses_with(argument)
        graph.erase_node(node)


def form_of(result: Any) -> Any:
    value = example(result) if isinstance(result, Node) else result
    if not isinstance(value, torch.Tensor):
        return formula_of(value)
    return Form(list(map(formula_of, value.shape)), value.dtype, value.device, layout_of(value))


def has_form_of(result: Any, given: Node) -> bool:
    new, old = form_of(result), form_of(given)
    return isinstance(new, Form) and (new.shape, new.dtype) == (old.shape, old.dtype)


def find_weights(program: ExportedProgram, snapshot: Snapshot) -> list[Source]:
    tensors = {**program.state_dict, **program.constants}
    weights: list[Source] = []
    for node, given in zip(program.graph.nodes, program.graph_signature.input_specs, strict=False):
        if given.kind != InputKind.USER_INPUT:
            tensor = tensors.get(given.target)
            if (index := snapshot.index_of(tensor)) is not None:
                weights.append(index)
            elif given.kind != InputKind.CONSTANT_TENSOR or type(tensor) is not torch.Tensor:
                raise Unsupported(f"'{given.target}' is not a plain, dense tensor")
            else:
                is_literal = all(op_name(user) == "lift_fresh_copy" for user in node.users)
                weights.append(Literal(tensor) if is_literal else tensor)
    return weights


class Trace:
    def __init__(
        self,
        program: ExportedProgram,
        results: Results,
        tables: Mapping[Node, Table],
        snapshot: Snapshot,
        path: str,
        has_closed_state: bool,
    ) -> None:
        self.module: GraphModule = program.graph_module
        returned = 1 if has_closed_state else results.returned.leaves.count(TRACED)
        whole = ExportedGraph(program)
        constants = program.graph_signature.lifted_tensor_constants
        refuse_state(written_state(whole.nodes, whole.checkpoint_names(), constants))
        require_plain_sizes(program.graph)
        outputs = whole.nodes[-1].args[0]
        written = [target for node in whole.nodes if node.op == "call_function" for target in written_by(node)]

        def is_shared(given: Iterable[Node], seen: Iterable[Any]) -> bool:
            memory = set().union(*map(storages_of, given))
            return any(memory & storages_of(node) for node in (*written, *seen) if isinstance(node, Node))

        if is_shared(tables, outputs):
            raise Unsupported("it changes or returns a tensor that a loop has filled")
        self.interface = Interface(
            weights=find_weights(program, snapshot),
            shapes=[list(map(formula_of, example(node).shape)) for node in whole.inputs],
            tables=list(tables.values()),
            assumptions=assumptions_of(program, example(whole.inputs[0])),
            results=results,
            outputs=list(map(form_of, outputs)),
            shares_inputs=is_shared(whole.inputs, outputs[:returned]),
            sizes=take_sizes_as_arguments(self.module.graph),
        )
        take_tables_as_arguments(self.module.graph, tables)
        name_layers(self.module.graph, path)
        pairs = ((whole.inputs[old], outputs[new]) for old, new in results.successors.items())
        closed_state = {old: new for old, new in pairs if has_form_of(new, old)} if has_closed_state else None
        self.graph = TracedGraph(program, returned, closed_state)

    def hold_integers(self, module: torch.nn.Module, snapshot: Snapshot) -> None:
        found = (snapshot.index_of(tensor) for *_, tensor in held_integers(module))
        indices = [index for index in found if index is not None]
        values = values_of(snapshot.tensors[index] for index in indices)
        self.interface = self.interface._replace(integers=(indices, values))


def trace_call(
    module: torch.nn.Module,
    method: Callable[..., Any],
    call: FlatCall,
    open_axes: Sequence[Sequence[int]],
    snapshot: Snapshot,
    path: str,
) -> Trace:
    """The trace holds for other sizes along `open_axes`, as far as the module treats them alike."""
    noted: list[Results] = []
    # A closure of this package is hidden from the search for state.
    flat = FlatModule(module, method, call.outline, lambda results: noted.append(results))
    dynamic = (tuple(dict.fromkeys(axes, Dim.AUTO) for axes in open_axes),) if any(open_axes) else None
    # A trace that also covers a size of 1 does not find which of several sizes are equal, or fixed.
    has_one_size = sum(map(len, open_axes)) == 1

    def use(program: ExportedProgram) -> Trace:
        return Trace(program, noted[-1], finder.tables_in(program.graph), snapshot, path, call.has_closed_state)

    finder = TableFinder()
    stand_ins = standing_in([*finder.stand_ins(module), *recurrent_stand_ins(module)])
    with export_lock, _disable_current_modes(), torch.inference_mode(False), torch.no_grad(), stand_ins:
        trace, has_literals = use_trace(flat, tuple(call.tensors), dynamic, use, tries_small_sizes=has_one_size)
    if has_literals:
        trace.hold_integers(module, snapshot)
    return trace
