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
from upfuse.pytorch.weights import Binding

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
        self._bound: dict[tuple[int, ...], Binding] = {}
        self._lock = threading.Lock()
        # Inductor's cache outlives the process, and knows the op's results only by this key.
        self.key = f"{hashlib.sha256(region.written.yaml.encode()).hexdigest()[:16]}-{next(serial_numbers)}"
        runners[self.key] = self

    def __call__(self, inputs: Tensors, weights: Tensors) -> list[torch.Tensor]:
        inputs = [fit(tensor, dtype, self._layout) for tensor, dtype in zip(inputs, self._input_dtypes, strict=True)]
        addresses = tuple(tensor.data_ptr() for tensor in weights)
        with self._lock, torch.no_grad():
            # It is put back only if it works.
            binding = self._bound.pop(addresses, None)
            if binding is None or not binding.refresh(weights, inputs[0]):
                binding = Binding(self._spare_pipeline(binding), self.recipe, weights, self._compares_weights)
            self._bound[addresses] = binding
            outputs = binding.pipeline(*inputs)
        return list(outputs) if isinstance(outputs, tuple) else [outputs]

    def fake_outputs(self, like: torch.Tensor) -> list[torch.Tensor]:
        return [
            like.new_empty_strided(output.shape, dense_strides(output.shape, self._layout), dtype=output.dtype)
            for output in self._examples
        ]

    def _spare_pipeline(self, stale: Binding | None) -> Pipeline:
        orphans = [self._bound.pop(key) for key, binding in list(self._bound.items()) if binding.is_orphaned()]
        spare = stale or next(iter(orphans), None)
        return spare.pipeline if spare else Pipeline(self._spec, **self._options)


def run_region(key: str, inputs: Tensors, weights: Tensors) -> list[torch.Tensor]:
    return runners[key](inputs, weights)


# A replay would not see changed weights, so Inductor must keep the op out of its CUDA graphs.
torch.library.define(
    "upfuse::region", "(str key, Tensor[] inputs, Tensor[] weights) -> Tensor[]", tags=torch.Tag.cudagraph_unsafe
)
torch.library.impl("upfuse::region", "default", run_region)
torch.library.register_fake("upfuse::region", lambda key, inputs, weights: runners[key].fake_outputs(inputs[0]))
