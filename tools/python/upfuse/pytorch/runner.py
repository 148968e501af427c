"""Runs a region, as an op that PyTorch's own compiler can call."""

import hashlib
import itertools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from upfuse._core import Spec
from upfuse.libraries import dense_strides
from upfuse.pipeline import Pipeline
from upfuse.pytorch.constants import WeightRecipe
from upfuse.pytorch.graphs import example
from upfuse.pytorch.layouts import fit
from upfuse.pytorch.partition import Region
from upfuse.pytorch.weights import Snapshot

Tensors = Sequence[torch.Tensor]

# An op takes no objects, so it finds its runner by a key. The compiled graph owns the runner.
runners: "weakref.WeakValueDictionary[str, Runner]" = weakref.WeakValueDictionary()
serial_numbers = itertools.count()


class Runner:
    def __init__(self, region: Region, compares_weights: bool, pipeline_options: dict[str, Any]) -> None:
        self.recipe = WeightRecipe(region.written.weights)
        self._spec = Spec.from_string(region.written.yaml)
        self._layout = region.layout
        self._examples = [example(nodes[0]) for nodes in region.outputs]
        self._input_dtypes = [getattr(torch, info.dtype) for info in self._spec.inputs()]
        self._compares_weights = compares_weights
        self._options = {"device": self._examples[0].device, **pipeline_options}
        # Dynamo runs one graph for all modules of a class, so each set of weights has a pipeline, found by address.
        self._bound: dict[tuple[int, ...], tuple[Pipeline, Snapshot]] = {}
        self._lock = threading.Lock()
        # Inductor's cache outlives the process, and knows the op's results only by this key.
        self.key = f"{hashlib.sha256(region.written.yaml.encode()).hexdigest()[:16]}-{next(serial_numbers)}"
        runners[self.key] = self

    def __call__(self, inputs: Tensors, weights: Tensors) -> list[torch.Tensor]:
        inputs = [fit(tensor, dtype, self._layout) for tensor, dtype in zip(inputs, self._input_dtypes, strict=True)]
        addresses = tuple(tensor.data_ptr() for tensor in weights)
        with self._lock, torch.no_grad():
            outputs = self._run_if_current(addresses, inputs, weights)
            if outputs is None:
                outputs = self._bind(addresses, weights)(*inputs)
        return list(outputs) if isinstance(outputs, tuple) else [outputs]

    def fake_outputs(self, like: torch.Tensor) -> list[torch.Tensor]:
        return [
            like.new_empty_strided(output.shape, dense_strides(output.shape, self._layout), dtype=output.dtype)
            for output in self._examples
        ]

    def _run_if_current(self, addresses: tuple[int, ...], inputs: Tensors, weights: Tensors) -> Any:
        if addresses not in self._bound:
            return None
        pipeline, snapshot = self._bound[addresses]
        if not snapshot.has_versions_of(weights):
            return None
        if not self._compares_weights or (inputs[0].is_cuda and torch.cuda.is_current_stream_capturing()):
            return pipeline(*inputs)
        differs = snapshot.start_comparison(weights)
        outputs = pipeline(*inputs)
        return None if differs() else outputs

    def _bind(self, addresses: tuple[int, ...], weights: Tensors) -> Pipeline:
        unused = [key for key, (_, snapshot) in self._bound.items() if key == addresses or snapshot.is_orphaned()]
        spare = {key: self._bound.pop(key)[0] for key in unused}
        pipeline = spare.get(addresses) or next(iter(spare.values()), None) or Pipeline(self._spec, **self._options)
        snapshot = Snapshot(weights, self._compares_weights)
        pipeline.bind(self.recipe(weights))
        self._bound[addresses] = pipeline, snapshot
        return pipeline


# A replay would not see changed weights, so Inductor must keep the op out of its CUDA graphs.
torch.library.define(
    "upfuse::region", "(str key, Tensor[] inputs, Tensor[] weights) -> Tensor[]", tags=torch.Tag.cudagraph_unsafe
)
torch.library.impl("upfuse::region", "default", lambda key, inputs, weights: runners[key](inputs, weights))
torch.library.register_fake("upfuse::region", lambda key, inputs, weights: runners[key].fake_outputs(inputs[0]))
