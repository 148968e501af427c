"""The table of handlers, each of which writes some ATen ops into a spec."""

from collections.abc import Callable
from typing import Any

from upfuse.pytorch.calls import Call
from upfuse.pytorch.graphs import Unsupported
from upfuse.pytorch.values import Value

# A result that a spec cannot give is an Unsupported, which is raised only if the graph uses it.
Result = Value | tuple[Value | Unsupported, ...]
Handler = Callable[[Call], Result]

HANDLERS: dict[str, Handler] = {}


def ranked(*names: str) -> list[str]:
    return [f"{name}{rank}d" for name in names for rank in (1, 2, 3)]


def handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def require_default(call: Call, **defaults: Any) -> None:
    for key, default in defaults.items():
        if call.arguments.get(key, default) != default:
            raise Unsupported(f"a spec has no {key}={call[key]!r}")


def per_axis(call: Call, *keys: str) -> dict[str, Any]:
    """Shortens [2, 2] to 2."""
    given = call.pick(*keys).items()
    return {key: value[0] if isinstance(value, list) and len(set(value)) == 1 else value for key, value in given}
