"""Whether a graph under torch.compile must carry gradients, backward or forward. A region drops both."""

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalStateSource
from torch.autograd import forward_ad
from torch.fx import GraphModule

from upfuse.pytorch.graphs import example


def needs_gradients(module: GraphModule) -> bool:
    calls = [node for node in module.graph.nodes if node.op != "placeholder"]
    # Dynamo does not look at tangents, and would reuse this graph for a call that has them.
    install_guard(GlobalStateSource().make_guard(GuardBuilder.DUAL_LEVEL))
    if forward_ad._current_level >= 0 or any("dual_level" in getattr(node.target, "__name__", "") for node in calls):
        return True
    # To ask for the grad_fn of a view raises if it was made with gradients off, and its base changed since.
    is_ever_on = torch.is_grad_enabled() or any(
        node.target is torch._C._set_grad_enabled and node.args[0] for node in calls
    )
    return is_ever_on and any(getattr(example(node), "grad_fn", None) for node in calls)
