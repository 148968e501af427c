"""The arrays of one call, in any of the libraries."""

from collections.abc import Sequence

from upfuse._core import Error, TensorInfo
from upfuse.libraries import Array, dense_strides, library_of

Results = Array | tuple[Array, ...]


def listed(arrays: Array | Sequence[Array] | None) -> list[Array]:
    return list(arrays) if isinstance(arrays, tuple | list) else [] if arrays is None else [arrays]


def one_or_all(outputs: Sequence[Array]) -> Results:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def capsules(arrays: Sequence[Array]) -> list[object]:
    return [library_of(array).dlpack(array) for array in arrays]


def require_one_library(arrays: Sequence[Array]) -> None:
    libraries = {library_of(array).module.__name__ for array in arrays}
    if len(libraries) > 1:
        raise Error(f"a run takes arrays of one library, but was given {' and '.join(sorted(libraries))}")


def lead_of(arrays: Sequence[Array]) -> Array:
    """The array on whose current stream the work goes: one on a GPU, if there is any."""
    require_one_library(arrays)
    library = library_of(arrays[0])
    return next((array for array in arrays if library.gpu_of(array) is not None), arrays[0])


def new_arrays(infos: Sequence[TensorInfo], like: Array) -> list[Array]:
    library = library_of(like)
    return [library.empty(info.shape, dense_strides(info.shape, info.layout), info.dtype, like) for info in infos]


def in_layouts(infos: Sequence[TensorInfo], inputs: Sequence[Array]) -> list[Array]:
    """A copy stands for each input that is not dense in its layout, as a slice of a longer one mostly is not."""
    if len(inputs) != len(infos):
        raise Error(f"the pipeline's inputs are {[info.name for info in infos]}, but it was given {len(inputs)}")
    return [library_of(array).in_layout(array, info.layout) for info, array in zip(infos, inputs, strict=True)]
