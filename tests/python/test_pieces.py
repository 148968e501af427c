import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from support import assert_agree, exit_codes_of_two_ranks
from torch import nn
from torch.nn import functional

import upfuse
from upfuse import _core
from upfuse.pytorch.dry_runs import OverBudget, dry_run

YAML = """
dims: {batch: 4, length: 64}
inputs: {x: [batch, 4, length], voice: [batch, 4, 1]}
ops:
  - add: {other: voice}
  - conv: {out_channels: 8, kernel_size: 5, padding: 2}
  - relu
  - conv_transpose: {out_channels: 2, kernel_size: 8, stride: 4, padding: 2}
"""


def make(device, settings=""):
    spec = upfuse.Spec.from_string(settings + YAML)
    return upfuse.Pipeline(spec, spec.random_weights(), device=device)


def draw(batch, length, device):
    return torch.randn(batch, 4, length, device=device), torch.randn(batch, 4, 1, device=device)


def test_reach():
    spec = upfuse.Spec.from_string(YAML)
    assert repr(spec.reach("length")) == "<3 before, 3 after; ratios [4.0]; step 1>"
    assert "softmax" in upfuse.Spec.from_string(YAML + "  - softmax: {dim: 2}").reach("length").obstacle


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_stream_takes_slices_as_they_are(device, layout):
    stream = upfuse.Streamer(make(device, f"layout: {layout}"), "length", chunk=8).open()
    x, voice = draw(1, 50, device)
    for _ in range(2):
        parts = [stream.push(chunk, voice) for chunk in x.split([1, 0, 7, 30, 12], 2)]
        assert [part.shape[2] for part in parts] == [0, 0, 20, 120, 48]
        assert_agree(torch.cat([*parts, stream.finish()], 2), make(device)(x, voice))


@pytest.mark.parametrize("call", ["finish", "reset"])
def test_another_thread_may_end_a_stream(device, call):
    stream = upfuse.Streamer(make(device), "length", chunk=8).open()
    x, voice = draw(1, 40, device)
    ended = []
    first = stream.push(x, voice)
    with ThreadPoolExecutor(1) as pool:
        pushing = pool.submit(lambda: [stream.push(x, voice) for _ in range(200)])
        while not pushing.done():
            ended.append(getattr(stream, call)())
    parts = [first, *pushing.result()]
    assert {part.shape[2] for part in parts} <= {148, 160}
    for part in parts:
        assert_agree(part[..., -100:], first[..., -100:])
    if call == "finish":
        assert sum(part.shape[2] for part in [*parts, *ended, stream.finish()]) == 201 * 160


def test_streams_advance_together(device):
    pipeline = make(device)
    streamer = upfuse.Streamer(pipeline, "length", chunk=10, together=3)
    inputs = {streamer.open(): draw(1, length, device) for length in (20, 13, 2, 17)}
    first = streamer.push({stream: (x[..., :10], voice) for stream, (x, voice) in inputs.items()})
    rest = streamer.push({stream: (x[..., 10:], voice) for stream, (x, voice) in inputs.items()}, finish=inputs)
    for stream, own in inputs.items():
        assert_agree(torch.cat([first[stream], rest[stream]], 2), pipeline(*own))


def test_a_stream_refuses_what_does_not_fit(device):
    stream = upfuse.Streamer(make(device), "length").open()
    x, voice = draw(1, 9, device)
    for inputs, words in [
        ((x,), r"inputs are \['x', 'voice'\]"),
        ((x.half(), voice), "must have the spec's dtype"),
        ((x[0], voice), r"has shape \[4, 9\]"),
        (draw(2, 9, device), r"has shape \[2, 4, 9\], but the spec needs \[1, 4, 9\]"),
    ]:
        with pytest.raises(upfuse.Error, match=words):
            stream.push(*inputs)
    with pytest.raises(upfuse.Error, match="needs a push"):
        stream.finish()


def test_tiles_take_host_or_device_memory_and_follow_a_bind(device):
    pipeline = make(device)
    tiler = upfuse.Tiler(pipeline, memory=40_000)
    pipeline.bind(pipeline.spec.random_weights(seed=5))
    x, voice = draw(3, 2000, device)
    assert tiler.window({"batch": 3, "length": 2000})["length"] < 500
    assert_agree(tiler(x, voice), pipeline(x, voice))
    on_host = upfuse.Tiler(pipeline, {"length": 300})(x.cpu().numpy(), voice.cpu().numpy())
    assert_agree(torch.from_numpy(on_host).to(device), pipeline(x, voice))


def test_an_imported_model_streams_in_steps(device):
    spec = upfuse.Spec.from_string(YAML)
    model = upfuse.Imported(YAML, spec.random_weights())
    stream = upfuse.Streamer(model, "length", chunk=8, least_saving=0, device=device).open()
    x, voice = draw(1, 50, device)
    parts = [stream.push(chunk, voice) for chunk in x.split([1, 0, 7, 30, 12], 2)]
    assert [part.shape[2] for part in parts] == [0, 0, 20, 120, 48]
    assert_agree(torch.cat([*parts, stream.finish()], 2), make(device)(x, voice))
    with pytest.raises(upfuse.Error, match="not on 'cuda:7'"):
        upfuse.Streamer(make(device), "length", device="cuda:7")
    with pytest.raises(upfuse.Error, match=r"missing tensor '1\.weight'"):
        upfuse.Streamer(upfuse.Imported(YAML, {}), "length", device=device)


class WithAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(3, 8, 3, padding=1), nn.GroupNorm(2, 8)
        self.last = nn.Sequential(nn.Upsample(scale_factor=4), nn.Conv2d(8, 3, 3, padding=1))

    def forward(self, x):
        x = self.first(x)
        tokens = self.norm(x).flatten(2).mT
        return self.last(x + functional.scaled_dot_product_attention(tokens, tokens, tokens).mT.reshape(x.shape))


def imported_with_attention(device):
    model, sizes = WithAttention().eval().to(device), dict.fromkeys([2, 3], torch.export.Dim.DYNAMIC)
    return model, upfuse.from_torch(model, [torch.randn(1, 3, 6, 8, device=device)], dynamic_shapes=[sizes])


def test_attention_runs_whole_and_the_rest_in_tiles(device):
    (model, imported), x = imported_with_attention(device), torch.randn(1, 3, 13, 11, device=device)
    tiler = upfuse.Tiler(imported, {"x_2": 4, "x_3": 6}, device=device)
    assert tiler.window({"x_2": 13, "x_3": 11}) == {"x_2": 6, "x_3": 7}
    assert_agree(tiler(x), model(x))


RANK = """
import sys
import weakref
from pathlib import Path

import pytest
import torch
from torch import distributed

import upfuse

rank, folder, device = int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
distributed.init_process_group("gloo", (folder / "store").as_uri(), world_size=2, rank=rank)
model = upfuse.Imported((folder / "spec.yaml").read_text(), upfuse.load_safetensors(folder / "weights.safetensors"))
# The ranks need not cut their shares alike.
tiler = upfuse.Tiler(model, {"x_2": 4 + rank}, group=distributed.group.WORLD, device=device)
with pytest.raises(upfuse.Error, match="takes no out"):
    tiler(torch.ones(1, 3, 2, 2), out=torch.ones(1, 3, 8, 8))
torch.save([tiler(x) for x in torch.load(folder / "inputs.pt")], folder / f"{rank}.pt")
# No thread of the group may be the last to hold a tensor, since it would abort the process at exit. No result is held.
given, all_reduce = [], distributed.all_reduce
distributed.all_reduce = lambda tensor, **options: given.append(weakref.ref(tensor)) or all_reduce(tensor, **options)
tiler(torch.ones(1, 3, 2, 2, device=device))
assert [tensor().untyped_storage().nbytes() for tensor in given] == [0]
distributed.destroy_process_group()
"""


def test_the_ranks_of_a_group_share_a_run(tmp_path, device):
    model, imported = imported_with_attention(device)
    imported.save(tmp_path / "spec.yaml", tmp_path / "weights.safetensors")
    # The second is too small to divide.
    torch.save(
        inputs := [torch.randn(1, 3, *size, device=device) for size in ((13, 20), (2, 2))], tmp_path / "inputs.pt"
    )
    assert exit_codes_of_two_ranks(RANK, tmp_path, device, seconds=300) == [0, 0]
    for i in range(2):
        for got, x in zip(torch.load(tmp_path / f"{i}.pt"), inputs, strict=True):
            assert_agree(got, model(x))


@pytest.mark.parametrize("group", [torch.distributed.GroupMember.NON_GROUP_MEMBER, "world"])
def test_a_group_must_be_one_of_this_process(group):
    with pytest.raises(upfuse.Error, match="must be a process group"):
        upfuse.Tiler(imported_with_attention("cpu")[1], group=group, device="cpu")


ECHO = """
dims: {batch: 2, length: 5}
inputs: {past: [batch, 4, 2], x: [batch, 4, length]}
ops:
  - cat: {name: all, inputs: [past, x], dim: 2}
  - slice: {name: next, dim: 2, start: -2}
  - conv: {name: y, input: all, out_channels: 4, kernel_size: 3, bias: false}
outputs: [next, y]
state: {past: next}
"""


def test_a_stepper_keeps_a_specs_state(device):
    weight, x = torch.randn(4, 4, 3, device=device), torch.randn(3, 4, 9, device=device)
    pipeline = upfuse.Pipeline(upfuse.Spec.from_string(ECHO), {"y.weight": weight}, device=device)
    stepper = upfuse.Stepper(pipeline, {"batch": 3})
    for _ in range(2):
        parts = [stepper(part.contiguous()) for part in x.split([1, 5, 3], 2)]
        assert_agree(torch.cat(parts, 2), functional.conv1d(functional.pad(x, (2, 0)), weight))
        stepper.reset()
    with pytest.raises(upfuse.Error, match=r"inputs are \['x'\], but it was given 2"):
        stepper(x, x)


def test_each_sample_has_its_own_length(device):
    pipeline = make(device)
    x, voice = draw(3, 40, device)
    lengths = torch.tensor([40, 1, 17])
    y = pipeline(x, voice, lengths={"length": lengths})
    for i, length in enumerate(lengths):
        alone = pipeline(x[i : i + 1, :, :length].clone(), voice[i : i + 1].clone())
        assert_agree(y[i : i + 1, :, : 4 * length], alone)
        assert not y[i, :, 4 * length :].any()


def test_the_command_runs_in_pieces(tmp_path, device):
    (tmp_path / "spec.yaml").write_text(YAML)

    def run(*options):
        words = [os.environ["UPFUSE_PROGRAM"], "run", tmp_path / "spec.yaml", "--device", device, *options]
        return subprocess.run(words, capture_output=True, text=True, check=False)

    assert run("--output", tmp_path / "whole.npy").returncode == 0
    budget = "9 kB"
    if device != "cpu":  # The packed weights count too, and they depend on the card's schedules.
        least_kib = float(re.search(r"need ([\d.]+) KiB", run("--memory", "1 B").stderr)[1])
        budget = f"{least_kib * 1.024 + 2:.1f} kB"
    for options, window in [
        (("--piece", "length=16,batch=3"), "batch = 2, length = 21"),
        (("--memory", budget), ""),
    ]:
        outcome = run(*options, "--verify", "--output", tmp_path / "pieces.npy")
        assert "verified" in outcome.stdout
        assert f"each piece, with its overlap, has {window}" in outcome.stderr
        assert numpy.allclose(numpy.load(tmp_path / "pieces.npy"), numpy.load(tmp_path / "whole.npy"), atol=1e-2)
    for options, status, words in [
        (("--memory", "0.1KiB"), 1, "the memory budget is 102 B"),
        (("--memory", "much"), 2, "takes an amount"),
        (("--piece", "len=4"), 1, "no dim 'len'"),
        (("--piece", "16"), 2, "--piece takes NAME=SIZE"),
    ]:
        outcome = run(*options)
        assert (outcome.returncode, words in outcome.stderr) == (status, True)


def test_pieces_are_found_for_a_caller_that_runs_them():
    pipeline, x, voice = make("cpu"), torch.randn(1, 4, 50), torch.randn(1, 4, 1)
    parts = []
    for share in range(2):
        pieces = _core.find_pieces(pipeline.spec, {"batch": 1, "length": 50}, lambda x: x["length"] <= 20, share, 2)
        for span in (piece["length"] for piece in pieces):
            assert span.length <= 20
            y = pipeline(x[:, :, span.start : span.start + span.length].contiguous(), voice)
            parts.append(y[:, :, 4 * (span.first - span.start) : span.until and 4 * (span.until - span.start)])
    assert len(parts) == 4
    assert_agree(torch.cat(parts, 2), pipeline(x, voice))


@pytest.mark.parametrize("length", [50, 51, 53])
def test_a_window_is_found_for_any_stretch_of_outputs(length):
    ops = "[conv: {out_channels: 2, kernel_size: 5, stride: 2, padding: 2}, interpolate: {scale_factor: 2}]"
    spec = upfuse.Spec.from_string(f"{{dims: {{length: 8}}, inputs: {{x: [1, 2, length]}}, ops: {ops}}}")
    pipeline, x = upfuse.Pipeline(spec, spec.random_weights(), device="cpu"), torch.randn(1, 2, length)
    spans = [_core.find_window(spec, {"length": length}, "length", first, first + 5) for first in range(length - 4)]
    assert len({span.length for span in spans}) == 1
    assert spans[0].length < 16
    for span in spans:
        part = pipeline(x[:, :, span.start : span.start + span.length].contiguous())
        right = part[:, :, span.first - span.start : span.until - span.start]
        assert_agree(right, pipeline(x)[:, :, span.first : span.until])
    with pytest.raises(upfuse.Error, match="no positions from 3 up to 3"):
        _core.find_window(spec, {"length": length}, "length", 3, 3)


def test_the_window_is_the_whole_where_nothing_can_be_cut():
    spec = upfuse.Spec.from_string("{dims: {length: 8}, inputs: {x: [1, 2, length]}, ops: [softmax: {dim: 2}]}")
    span = _core.find_window(spec, {"length": 50}, "length", 20, 25)
    assert (span.start, span.length) == (0, 50)


def test_a_dry_run_counts_what_is_held_at_once():
    def work(x):
        y = (x + 1).view(-1)[1:]
        return (y * 2).sum() + (y * 3).sum()

    with dry_run([torch.empty(2, 1024)], 1e9) as (meter, (x,)):
        work(x)
    assert meter.peak == 2 * 8192 + 2 * 512
    with pytest.raises(OverBudget), dry_run([torch.empty(2, 1024)], meter.peak - 1) as (_, (x,)):
        work(x)
