"""Translations in the cache folder, as JSON. An entry names only ops and kinds of value from the tables here."""

import json
import operator
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.utils import _pytree as pytree
from torch.utils._sympy import functions

from upfuse._core import read_cache_entry, write_cache_entry
from upfuse.pytorch.flat_calls import TRACED, Outline, Results
from upfuse.pytorch.interfaces import Form, Interface, Literal, Table
from upfuse.pytorch.partition import log
from upfuse.pytorch.programs import Translation
from upfuse.pytorch.runner import RegionCode

MOST_LITERAL_ELEMENTS = 1 << 16
RECORDS = {kind.__name__: kind for kind in (Translation, Interface, RegionCode, Results, Outline, Form, Table)}
SINGLETONS: dict[str, Any] = {
    **{name: x for name, x in vars(torch).items() if isinstance(x, torch.dtype | torch.layout | torch.memory_format)},
    **{"traced": TRACED, "getitem": operator.getitem, "true": sympy.true, "false": sympy.false},
}
SINGLETON_NAMES = {id(value): name for name, value in SINGLETONS.items()}
SYMPY_KINDS = ("Add", "Mul", "Pow", "And", "Or", "Not", "Eq", "Ne", "Lt", "Le", "Gt", "Ge", "Min", "Max", "Mod")
FORMULAS = {
    **{f"sympy.{name}": getattr(sympy, name) for name in SYMPY_KINDS},
    **{name: x for name, x in vars(functions).items() if getattr(x, "__module__", "") == functions.__name__},
}
FORMULA_NAMES = {kind: name for name, kind in FORMULAS.items() if isinstance(kind, type)}
NAMESPACES = ("aten", "upfuse")
METHODS = ("permute", "contiguous", "view_as")


class Unstorable(Exception):
    pass


def encode_formula(formula: sympy.Basic) -> list[Any]:
    if formula.is_Symbol and formula.is_integer:
        return ["symbol", formula.name]
    if formula.is_Rational:
        return ["rational", formula.p, formula.q]
    if formula.is_Float and formula._prec == sympy.Float(1.0)._prec:
        return ["real", float(formula)]
    if type(formula) not in FORMULA_NAMES:
        raise Unstorable(f"the formula {formula}")
    return ["formula", FORMULA_NAMES[type(formula)], *map(encode, formula.args)]


def encode_node(node: Node) -> list[Any]:
    if node.op not in ("placeholder", "call_function", "output") and node.target not in METHODS:
        raise Unstorable(f"the node {node.target}")
    return [node.op, node.name, *map(encode, (node.target, node.args, node.kwargs, node.meta.get("autocast", {})))]


def encode(value: Any) -> Any:
    """A plain value, or else a list that starts with a word for its kind."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if id(value) in SINGLETON_NAMES:
        return ["singleton", SINGLETON_NAMES[id(value)]]
    match value:
        case Node():
            return ["node", value.name]
        case Graph():
            return ["graph", *map(encode_node, value.nodes)]
        case torch._ops.OpOverload() if value.namespace in NAMESPACES:
            return ["op", *str(value).split(".")]
        case torch.device():
            return ["device", str(value)]
        case sympy.Basic():
            return encode_formula(value)
        case Literal(tensor) if tensor.numel() <= MOST_LITERAL_ELEMENTS and tensor.is_contiguous():
            return [
                "literal",
                *map(encode, (tensor.flatten().tolist(), list(tensor.shape), tensor.dtype, tensor.device)),
            ]
        case pytree.TreeSpec() if value.is_leaf():
            return ["leaf"]
        case pytree.TreeSpec() if value.type in pytree.SUPPORTED_SERIALIZED_TYPES:
            name = pytree.SUPPORTED_SERIALIZED_TYPES[value.type].serialized_type_name
            return ["tree", name, encode(value.context), *map(encode, value.children())]
        case tuple() if type(value) in RECORDS.values():
            return ["record", type(value).__name__, *map(encode, value)]
        case tuple() if type(value) is tuple:
            return ["tuple", *map(encode, value)]
        case list():
            return ["list", *map(encode, value)]
        case dict():
            return ["dict", *map(encode, value.items())]
    raise Unstorable(f"a {type(value).__name__}")


def decode_graph(entries: list[Any]) -> Graph:
    graph, nodes = Graph(), dict[str, Node]()
    for op, name, *parts in entries:
        target, args, kwargs, autocast = (decode(part, nodes) for part in parts)
        is_call = (op == "call_method" and target in METHODS) or (op == "call_function" and callable(target))
        if not is_call and op not in ("placeholder", "output"):
            raise ValueError(op)
        nodes[name] = graph.create_node(op, target, args, kwargs, name)
        nodes[name].meta["autocast"] = autocast
    return graph


def decode(stored: Any, nodes: dict[str, Node]) -> Any:
    if not isinstance(stored, list):
        return stored
    if stored[0] == "graph":
        return decode_graph(stored[1:])
    match [stored[0], *(decode(part, nodes) for part in stored[1:])]:
        case ["singleton", name]:
            return SINGLETONS[name]
        case ["node", name]:
            return nodes[name]
        case ["op", namespace, name, overload] if namespace in NAMESPACES:
            operation = getattr(getattr(getattr(torch.ops, namespace), name), overload)
            if isinstance(operation, torch._ops.OpOverload):
                return operation
        case ["device", name]:
            return torch.device(name)
        case ["symbol", str(name)]:
            return sympy.Symbol(name, integer=True)
        case ["rational", int(numerator), int(denominator)]:
            return sympy.Rational(numerator, denominator)
        case ["real", float(number)]:
            return sympy.Float(number)
        # SymPy would run a string.
        case ["formula", name, *parts] if FORMULAS[name] in FORMULA_NAMES and all(
            isinstance(part, sympy.Basic) for part in parts
        ):
            return FORMULAS[name](*parts)
        case ["literal", values, shape, dtype, device]:
            return Literal(torch.tensor(values, dtype=dtype, device=device).view(shape))
        case ["leaf"]:
            return pytree.tree_structure(0)
        case ["tree", name, context, *children]:
            return pytree.TreeSpec(pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name], context, children)
        case ["record", name, *fields]:
            return RECORDS[name](*fields)
        case ["tuple" | "list" | "dict" as kind, *entries]:
            return {"tuple": tuple, "list": list, "dict": dict}[kind](entries)
    raise ValueError(stored[0])


def store(key: str, translation: Translation) -> None:
    try:
        write_cache_entry(key, json.dumps(encode(translation)))
    except Unstorable as part:
        log.info("the cache takes no translation with %s", part)


def recall(key: str) -> Translation | None:
    try:
        with torch.inference_mode(False):
            return decode(json.loads(read_cache_entry(key) or "null"), {})
    except (ValueError, LookupError, AttributeError, TypeError):
        return None
