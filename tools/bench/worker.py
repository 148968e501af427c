"""The PyTorch side of the benchmark. It runs in child processes: a crash loses little, and an exit frees the card."""

from __future__ import annotations

import baselines
import peers
import torch
from table import Measurement
from torch_spec import Pipeline


def _prepare(path: str) -> Pipeline:
    torch.compiler.reset()
    torch.cuda.empty_cache()
    torch.backends.cudnn.benchmark = True
    p = Pipeline(path)
    torch.backends.cudnn.allow_tf32 = p.spec.get("math") != "ieee"
    return p


def warm(path: str, peer: str) -> None:
    p = _prepare(path)
    with torch.no_grad():
        peers.peers(p, p.random_inputs("cuda"), thorough=peer == "max_autotune")[peer]()
    torch.cuda.empty_cache()


def measure(path: str, name: str) -> Measurement:
    """Times one peer or baseline, or computes the floor."""
    p = _prepare(path)
    context = {"card": torch.cuda.get_device_name(), "torch": str(torch.__version__)}
    if name == "floor":
        return {"ms": peers.floor_ms(p), **context}
    with torch.no_grad():
        inputs = p.random_inputs("cuda")
        if name in baselines.BASELINES:
            return baselines.measure(name, p, inputs) | context
        return {"ms": peers.median_ms(peers.peers(p, inputs, thorough=name == "max_autotune")[name]), **context}
