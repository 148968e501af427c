"""Enough of cuDNN 9's backend API, by ctypes, for a deconvolution followed by pointwise ops.

The numbers are the enumerators of cudnn_graph.h, less their prefixes.
"""

from __future__ import annotations

import ctypes
import enum
import functools
from collections.abc import Callable, Sequence
from ctypes import byref, c_bool, c_double, c_float, c_int, c_int64, c_void_p
from typing import Any

import torch

MAX_CONFIGURATIONS = 16
MAX_ENGINES = 2  # each fused engine takes a run-time compilation
HEUR_MODE_A = 3
CROSS_CORRELATION = 1
DATA_TYPES = {torch.float32: 0, torch.float16: 2, torch.bfloat16: 9}
# fmt: off
POINTWISE_MODES = {
    "ADD": 0, "MUL": 1, "MIN": 2, "MAX": 3, "DIV": 6, "POW": 8, "SUB": 9, "RELU_FWD": 100, "TANH_FWD": 101,
    "SIGMOID_FWD": 102, "GELU_FWD": 104, "SOFTPLUS_FWD": 105, "SWISH_FWD": 106, "GELU_APPROX_TANH_FWD": 107,
}
# An attribute's type: cuDNN's tag, and the C type of one element.
HANDLE, DATA_TYPE, BOOLEAN, INT64 = (0, c_void_p), (1, c_int), (2, c_bool), (3, c_int64)
FLOAT, DOUBLE, POINTER, CONVOLUTION_MODE = (4, c_float), (5, c_double), (6, c_void_p), (7, c_int)
HEUR_MODE, POINTWISE_MODE, DESCRIPTOR = (8, c_int), (14, c_int), (15, c_void_p)
ATTRIBUTES: dict[str, tuple[int, tuple[int, Any]]] = {
    "pointwise_mode": (0, POINTWISE_MODE), "math_prec": (1, DATA_TYPE), "lower_clip_slope": (5, DOUBLE),
    "comp_type": (100, DATA_TYPE), "conv_mode": (101, CONVOLUTION_MODE), "dilations": (102, INT64),
    "filter_strides": (103, INT64), "post_paddings": (104, INT64), "pre_paddings": (105, INT64),
    "spatial_dims": (106, INT64),
    "heur_mode": (200, HEUR_MODE), "operation_graph": (201, DESCRIPTOR), "results": (202, DESCRIPTOR),
    "plan_handle": (400, HANDLE), "engine_config": (401, DESCRIPTOR), "workspace_size": (402, INT64),
    "alpha": (706, FLOAT), "beta": (707, FLOAT), "conv_desc": (708, DESCRIPTOR), "w": (709, DESCRIPTOR),
    "dx": (710, DESCRIPTOR), "dy": (711, DESCRIPTOR),
    "pw_descriptor": (750, DESCRIPTOR), "xdesc": (751, DESCRIPTOR), "bdesc": (752, DESCRIPTOR),
    "ydesc": (753, DESCRIPTOR),
    "graph_handle": (800, HANDLE), "ops": (801, DESCRIPTOR),
    "byte_alignment": (900, INT64), "data_type": (901, DATA_TYPE), "dimensions": (902, INT64),
    "strides": (903, INT64), "unique_id": (906, INT64), "is_virtual": (907, BOOLEAN),
    "unique_ids": (1000, INT64), "data_pointers": (1001, POINTER), "workspace": (1003, POINTER),
}
# fmt: on

Value = int  # a tensor's unique id in its graph


class Kind(enum.IntEnum):
    POINTWISE = 0
    CONVOLUTION = 1
    ENGINECFG = 3
    ENGINEHEUR = 4
    EXECUTION_PLAN = 5
    OPERATION_CONVOLUTION_BACKWARD_DATA = 12
    OPERATION_POINTWISE = 13
    OPERATIONGRAPH = 15
    VARIANT_PACK = 16
    TENSOR = 17


class Refused(Exception):
    """cuDNN does not take the graph."""


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcudnn.so.9")  # the copy that PyTorch has loaded


def invoke(function: str, *arguments: object, about: str = "") -> None:
    if status := getattr(library(), function)(*arguments):
        raise Refused(f"{function}({about}) gave status {status}")


@functools.cache
def handle() -> c_void_p:
    created = c_void_p()
    invoke("cudnnCreate", byref(created))
    return created


def create(kind: Kind) -> c_void_p:
    """Descriptors are small, refer to each other, and live as long as the process."""
    descriptor = c_void_p()
    invoke("cudnnBackendCreateDescriptor", kind.value, byref(descriptor), about=kind.name)
    return descriptor


def describe(kind: Kind, **attributes: object) -> c_void_p:
    descriptor = create(kind)
    for name, given in attributes.items():
        if given is not None:
            values = given if isinstance(given, list) else [given]
            number, (tag, element) = ATTRIBUTES[name]
            array = (element * len(values))(*values)
            invoke("cudnnBackendSetAttribute", descriptor, number, tag, c_int64(len(values)), array, about=name)
    invoke("cudnnBackendFinalize", descriptor, about=kind.name)
    return descriptor


def read(descriptor: c_void_p, name: str, room: Sequence[object]) -> list[Any]:
    number, (tag, element) = ATTRIBUTES[name]
    array, count = (element * len(room))(*room), c_int64()
    invoke("cudnnBackendGetAttribute", descriptor, number, tag, c_int64(len(room)), byref(count), array, about=name)
    return list(array)[: count.value]


class Graph:
    """Ops on NHWC tensors. The last op writes `result`; values between ops are virtual."""

    def __init__(self, result: torch.Tensor) -> None:
        self.result = result
        self.tensors: list[torch.Tensor | None] = []
        self.operations: list[tuple[Kind, dict[str, Value], dict[str, object]]] = []

    def tensor(self, memory: torch.Tensor | None = None) -> Value:
        self.tensors.append(memory)
        return len(self.tensors) - 1

    def deconvolve(
        self, x: torch.Tensor, weight: torch.Tensor, stride: list[int], padding: list[int], dilation: list[int]
    ) -> Value:
        convolution = describe(
            Kind.CONVOLUTION,
            comp_type=DATA_TYPES[torch.float32],
            conv_mode=CROSS_CORRELATION,
            spatial_dims=len(stride),
            pre_paddings=padding,
            post_paddings=padding,
            dilations=dilation,
            filter_strides=stride,
        )
        values = {"dy": self.tensor(x), "w": self.tensor(weight), "dx": self.tensor()}
        settings = {"conv_desc": convolution, "alpha": 1.0, "beta": 0.0}
        self.operations.append((Kind.OPERATION_CONVOLUTION_BACKWARD_DATA, values, settings))
        return values["dx"]

    def apply(self, mode: str, x: Value, other: Value | None = None, negative_slope: float | None = None) -> Value:
        pointwise = describe(
            Kind.POINTWISE,
            pointwise_mode=POINTWISE_MODES[mode],
            math_prec=DATA_TYPES[torch.float32],
            lower_clip_slope=negative_slope,
        )
        values = {"xdesc": x, "ydesc": self.tensor()} | ({} if other is None else {"bdesc": other})
        self.operations.append((Kind.OPERATION_POINTWISE, values, {"pw_descriptor": pointwise}))
        return values["ydesc"]

    def engines(self) -> list[Callable[[], None]]:
        """The first few engines that build, as calls that run on PyTorch's current stream."""
        self.tensors[-1] = self.result
        tensors = [self._describe_tensor(value) for value in range(len(self.tensors))]
        operations = [
            describe(kind, **{role: tensors[value] for role, value in values.items()}, **settings)
            for kind, values, settings in self.operations
        ]
        graph = describe(Kind.OPERATIONGRAPH, ops=operations, graph_handle=handle())
        heuristic = describe(Kind.ENGINEHEUR, operation_graph=graph, heur_mode=HEUR_MODE_A)
        engines: list[Callable[[], None]] = []
        for configuration in read(heuristic, "results", [create(Kind.ENGINECFG) for _ in range(MAX_CONFIGURATIONS)]):
            try:
                plan = describe(Kind.EXECUTION_PLAN, plan_handle=handle(), engine_config=configuration)
            except Refused:
                continue
            size = read(plan, "workspace_size", [0])[0]
            workspace = torch.empty(max(size, 16), dtype=torch.uint8, device=self.result.device)
            engines.append(functools.partial(self._execute, plan, workspace))
            if len(engines) == MAX_ENGINES:
                break
        if not engines:
            raise Refused("no engine builds")
        return engines

    def _describe_tensor(self, value: Value) -> c_void_p:
        memory = self.tensors[value]
        shape = list((self.result if memory is None else memory).shape)
        # cuDNN reads the layout from the strides, and PyTorch gives an axis of size 1 any stride.
        strides = torch.empty([shape[0], *shape[2:], shape[1]], device="meta").movedim(-1, 1).stride()
        return describe(
            Kind.TENSOR,
            data_type=DATA_TYPES[torch.float32 if memory is None else memory.dtype],
            dimensions=shape,
            strides=list(strides),
            unique_id=value,
            byte_alignment=16,
            is_virtual=memory is None,
        )

    def _execute(self, plan: c_void_p, workspace: torch.Tensor) -> None:
        pointers = {value: memory.data_ptr() for value, memory in enumerate(self.tensors) if memory is not None}
        pack = describe(
            Kind.VARIANT_PACK,
            unique_ids=list(pointers),
            data_pointers=list(pointers.values()),
            workspace=workspace.data_ptr(),
        )
        invoke("cudnnSetStream", handle(), c_void_p(torch.cuda.current_stream().cuda_stream))
        invoke("cudnnBackendExecute", handle(), plan, pack)
