"""upfuse as an execution provider of ONNX Runtime. docs/onnx.md is the manual."""

import functools
import threading
from os import PathLike
from pathlib import Path
from typing import Any

import onnxruntime

from upfuse import _core
from upfuse._core import Error, why_no_gpu

NAME = "UpfuseExecutionProvider"
# Under this name the library offers the CPU, and runs the slow reference there.
REFERENCE_NAME = "UpfuseCpuReference"

_registering = threading.Lock()


def library_path() -> Path:
    """For `onnxruntime.register_execution_provider_library`."""
    path = Path(_core.__file__).with_name("libupfuse_onnxruntime.so")
    if not path.exists():
        raise Error("this upfuse has no execution provider; build it with -DUPFUSE_ONNXRUNTIME=ON")
    return path


@functools.cache
def _register(name: str) -> None:
    onnxruntime.register_execution_provider_library(name, str(library_path()))


def add_provider(session_options: Any, *, cpu_reference: bool = False, **options: object) -> Any:
    """Adds upfuse to `session_options` and returns them. The options are dtype, math, tune and device."""
    name = REFERENCE_NAME if cpu_reference else NAME
    with _registering:
        _register(name)
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]
    if not devices:
        raise Error(f"upfuse's execution provider needs a GPU: {why_no_gpu()}")
    session_options.add_provider_for_devices(devices, {key: str(value) for key, value in options.items()})
    return session_options


def session(model: str | PathLike[str] | bytes, session_options: Any = None, **options: Any) -> Any:
    """An `onnxruntime.InferenceSession` in which upfuse runs the convolutional parts, and the CPU the rest."""
    chosen = add_provider(session_options or onnxruntime.SessionOptions(), **options)
    # Else a failure would be printed, and the whole model run on the CPU.
    return onnxruntime.InferenceSession(model, chosen, enable_fallback=False)
