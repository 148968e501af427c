import os
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import torch
import torch.nn.functional as F
from support import assert_agree, environment_with_driver

import upfuse

YAML = """
dims: {batch: 4, height: 6, width: 6}
inputs:
  x: [batch, 4, height, width]
ops:
  - conv_transpose: {name: up, out_channels: 8, kernel_size: 2, stride: 2}
  - group_norm: {name: norm, num_groups: 2, affine: false}
  - amax: {name: peak, dim: 1}
outputs: [norm, peak]
"""


def expected(x, weights):
    weight, bias = (torch.from_numpy(weights[name]).double() for name in ("up.weight", "up.bias"))
    norm = F.group_norm(F.conv_transpose2d(x.cpu().double(), weight, bias, 2), 2)
    return norm, norm.amax(1)


def make(device, settings="", **options):
    spec = upfuse.Spec.from_string(settings + YAML)
    return upfuse.Pipeline(spec, spec.random_weights(), device=device, **options), spec.random_weights()


def test_a_spec_describes_its_tensors():
    spec = upfuse.Spec.from_string("dtype: fp16" + YAML, "small.yaml")
    assert (spec.name, spec.dims) == ("small", {"batch": 4, "height": 6, "width": 6})
    assert [(info.name, info.shape) for info in spec.weights()] == [("up.weight", (4, 8, 2, 2)), ("up.bias", (8,))]
    assert repr(spec.outputs({"width": 5})[1]) == "<peak: (4, 12, 10) float16 contiguous>"
    assert spec.random_inputs(dims={"batch": 1})["x"].shape == (1, 4, 6, 6)


def test_a_bad_spec_is_an_error_with_its_place():
    with pytest.raises(upfuse.Error, match=r"up\.yaml:1:.*did you mean 'relu'"):
        upfuse.Spec.from_string("{inputs: {x: [2]}, ops: [rellu]}", "up.yaml")


def test_importing_upfuse_loads_no_array_library_but_numpy():
    subprocess.run(
        [sys.executable, "-c", "import sys, upfuse; assert not {'torch', 'cupy'} & {*sys.modules}"], check=True
    )


def test_dims_come_from_the_inputs(device):
    pipeline, weights = make(device)
    compilations = upfuse.compilation_count()
    for shape in ((4, 4, 6, 6), (1, 4, 6, 9), (7, 4, 33, 6), (6, 4, 4, 5)):
        x = torch.randn(shape, device=device)
        assert_agree(pipeline(x), expected(x, weights))
    assert upfuse.compilation_count() == compilations


@pytest.mark.parametrize("backend", ["fused", "cudnn"])
def test_channels_last(backend, device):
    pipeline, weights = make(device, "layout: channels_last", backend=backend)
    x = torch.randn(2, 4, 5, 6, device=device).contiguous(memory_format=torch.channels_last)
    outputs = pipeline(x)
    assert outputs[0].is_contiguous(memory_format=torch.channels_last)
    assert_agree(outputs, expected(x, weights))
    assert ("schedule: cudnn" in pipeline.plan()) == (backend == "cudnn")


def test_results_go_into_the_given_tensors(device):
    pipeline, weights = make(device)
    x, both = torch.randn(2, 4, 6, 6, device=device), torch.full((2 * 9 * 144,), torch.nan, device=device)
    out = both[288:].view(2, 8, 12, 12), both[:288].view(2, 12, 12)
    assert all(ours is theirs for ours, theirs in zip(pipeline(x, out=out), out, strict=True))
    assert_agree(out, expected(x, weights))


def test_weights_can_be_bound_again(device):
    pipeline, _ = make(device)
    weights, x = pipeline.spec.random_weights(seed=1), torch.randn(2, 4, 6, 6, device=device)
    pipeline.bind({name: torch.from_numpy(values).to(device).double() for name, values in weights.items()})
    assert_agree(pipeline(x), expected(x, weights))


@pytest.mark.skipif("UPFUSE_PROGRAM" not in os.environ, reason="CTest names the program")
def test_a_bundle_runs_without_a_compile(device, tmp_path):
    (tmp_path / "up.yaml").write_text(YAML)
    architecture = "sm_{}{}".format(*torch.cuda.get_device_capability()) if device == "cuda" else "sm_90"
    command = [os.environ["UPFUSE_PROGRAM"], "build", "up.yaml", "--arch", architecture, "--output", "up.upfuse"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"UPFUSE_CACHE_DIR": str(tmp_path)}, check=True)
    bundle, compilations = upfuse.Bundle.from_file(tmp_path / "up.upfuse"), upfuse.compilation_count()
    weights, x = bundle.spec.random_weights(), torch.randn(3, 4, 5, 6, device=device)
    pipeline = upfuse.Pipeline(bundle, weights, device=device)
    assert_agree(pipeline(x), expected(x, weights))
    assert architecture in pipeline.plan()
    assert upfuse.compilation_count() == compilations


def test_numpy_arrays_on_the_cpu():
    pipeline, weights = make("cpu", "layout: channels_last")
    x = torch.randn(2, 4, 5, 6).contiguous(memory_format=torch.channels_last)
    assert_agree([torch.from_numpy(output) for output in pipeline(x.numpy())], expected(x, weights))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run, x: run(), r"inputs are \['x'\], but it was given 0"),
        (lambda run, x: run([1.0]), "not list"),
        (lambda run, x: run(x.half()), "input 'x' must have the spec's dtype, float32"),
        (lambda run, x: run(x[:, :3]), r"input 'x' has shape \[2, 3, 6, 6\], but the spec needs \[2, 4, 6, 6\]"),
        (lambda run, x: run(x.transpose(2, 3)), r"input 'x' has strides \[144, 36, 1, 6\].*contiguous"),
        (lambda run, x: run(x, out=x), "has 2 outputs, but was given 1"),
        (lambda run, x: run(x, out=[x, x]), r"output 'norm' has shape \[2, 4, 6, 6\], but the spec needs \[2, 8"),
        (lambda run, x: run(x, out=numpy.zeros(1)), "numpy and torch"),
        (lambda run, x: torch.enable_grad()(run)(x.requires_grad_()), "no gradients"),
        (lambda run, x: (run.bind({}), run(x)), "missing tensor 'up.weight'"),
    ],
)
def test_bad_arguments_are_named(call, message, device):
    with pytest.raises(upfuse.Error, match=message):
        call(make(device)[0], torch.randn(2, 4, 6, 6, device=device))


@pytest.mark.parametrize(("options", "message"), [({"device": "gpu"}, "'cuda:N'"), ({"backend": "fast"}, "'fused'")])
def test_bad_options_are_named(options, message):
    with pytest.raises(upfuse.Error, match=message):
        make(**{"device": "cpu"} | options)


@pytest.mark.skipif("UPFUSE_STAND_IN" not in os.environ, reason="CTest names the stand-in for the driver")
def test_the_gpu_s_path_on_a_stand_in_for_the_driver(tmp_path):
    command = [sys.executable, Path(__file__).with_name("stand_in.py"), YAML]
    subprocess.run(command, env=environment_with_driver() | {"UPFUSE_CACHE_DIR": str(tmp_path)}, check=True)


@pytest.mark.gpu
def test_memory_that_a_kernel_cannot_read_is_refused():
    pipeline, _ = make("cuda")
    with pytest.raises(upfuse.Error, match="is on cpu, but the pipeline is on cuda:0"):
        pipeline(torch.randn(1, 4, 6, 6))
    with pytest.raises(upfuse.Error, match="not aligned"):
        pipeline(torch.randn(145, device="cuda")[1:].view(1, 4, 6, 6))


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["fused", "cudnn"])
def test_a_run_is_on_torch_s_current_stream_and_reads_the_tensor_itself(backend):
    # A capture records only work on the current stream, and fails on any wait or allocation.
    pipeline, weights = make("cuda", backend=backend)
    x, graph = torch.zeros(4, 4, 6, 6, device="cuda"), torch.cuda.CUDAGraph()
    pipeline(x)
    with torch.cuda.graph(graph):
        outputs = pipeline(x)
    x.normal_()
    graph.replay()
    assert_agree(outputs, expected(x, weights))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("layout", "memory_format"), [("contiguous", torch.contiguous_format), ("channels_last", torch.channels_last)]
)
def test_cupy_arrays_on_cupy_s_current_stream(layout, memory_format):
    cupy = pytest.importorskip("cupy")
    pipeline, weights = make("cuda", f"layout: {layout}")
    pipeline.bind({name: cupy.asarray(values) for name, values in weights.items()})
    source = torch.zeros(4, 4, 6, 6, device="cuda").contiguous(memory_format=memory_format)
    x = cupy.from_dlpack(source)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        pipeline(x)  # Fills CuPy's pool, which may not grow during a capture.
        stream.begin_capture()
        outputs = pipeline(x)
        graph = stream.end_capture()
        stream.synchronize()
        source.normal_()
        torch.cuda.synchronize()
        graph.launch(stream)
        stream.synchronize()
    assert all(isinstance(output, cupy.ndarray) for output in outputs)
    assert_agree([torch.from_dlpack(output) for output in outputs], expected(source, weights))
