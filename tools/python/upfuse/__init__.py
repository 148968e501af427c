"""A JIT compiler for transposed convolutions on NVIDIA GPUs. docs/python.md is the manual."""

from upfuse._core import Bundle, Error, Spec, TensorInfo, __version__, compilation_count, load_safetensors, why_no_gpu
from upfuse.imported import Imported, from_torch
from upfuse.pipeline import Pipeline

__all__ = [
    "Bundle",
    "Error",
    "Imported",
    "Pipeline",
    "Spec",
    "TensorInfo",
    "__version__",
    "compilation_count",
    "from_torch",
    "load_safetensors",
    "why_no_gpu",
]
