"""Decodes in pieces, on the small autoencoders of test_real_autoencoders.py."""

import copy
import itertools
import re

import pytest
import torch
from support import assert_agree, exit_codes_of_two_ranks
from test_real_autoencoders import AUTOENCODERS, with_twin, without_tf32  # noqa: F401

import upfuse
from upfuse.pytorch import piece_plans
from upfuse.pytorch.autoencoders import Autoencoder
from upfuse.pytorch.runner import Runner

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("error:upfuse")]


def in_pieces(name, device, **options):
    vae, twin = with_twin(name, device)
    return upfuse.accelerate(vae, cpu_reference=True, **options), twin


def least_memory(vae, z, *others, **options):
    """As the error says it."""
    upfuse.accelerate(vae, cpu_reference=True, memory=1, **options)
    with pytest.raises(upfuse.Error, match=r"smallest pieces need memory=\d+, but it has 1\b") as refusal:
        vae.decode(z, *others)
    return int(re.search(r"memory=(\d+)", str(refusal.value))[1])


def measured(work, device):
    """Its result, and the most that PyTorch's allocator gave it at once."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before, result = torch.cuda.memory_allocated(), work()
        return result, torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(profile_memory=True) as profile:
        result = work()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return result, max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda x: x.start_ns())))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("wan21", (1, 4, 5, 2, 40)),
        ("wan22", (2, 4, 3, 36, 2)),
        ("qwen_image", (1, 4, 1, 28, 26)),
        ("ltx", (1, 4, 40, 2, 2)),
    ],
)
def test_a_budget_is_kept_and_changes_no_result(name, shape, device):
    (vae, twin), z, parts = with_twin(name, device), torch.randn(shape, device=device), []
    expected, memory = twin.decode(z).sample, least_memory(vae, z) * 1.3
    vae.enable_tiling()
    vae.enable_slicing()
    upfuse.accelerate(vae, cpu_reference=True, memory=memory, on_frames=lambda part: parts.append(part.clone()))
    assert_agree(vae.decode(z, return_dict=False)[0], expected)
    assert_agree(torch.cat(parts, 2), expected)
    assert len(parts) > 1 or shape[2] == 1

    upfuse.accelerate(vae, cpu_reference=True, memory=memory)
    vae.decode(z)
    result, peak = measured(lambda: vae.decode(z).sample, device)
    # The remainder that a large block may keep is half of that stream's budget, and it does not come to use it.
    least = 0.6 if (name, device) == ("ltx", "cuda") else 0.7
    assert least * memory < peak - result.nbytes <= memory
    assert [len(plan.pieces) > 1 for plan in vae.decode._plans.values()] == [name != "ltx"]


def test_frames_come_one_by_one_in_memory_that_the_length_does_not_change(device):
    (vae, twin), z, counts = with_twin("wan21", device), torch.randn(1, 4, 9, 2, 3, device=device), []
    memory = least_memory(vae, z[:, :, :3], output_device="cpu")
    options = {"output_device": "cpu", "on_frames": lambda part: counts.append(part.shape[2])}
    result = upfuse.accelerate(vae, cpu_reference=True, memory=memory, **options).decode(z).sample
    assert counts == [1, *[4] * 8]
    assert result.is_cpu
    assert_agree(result, twin.decode(z).sample.cpu())
    with pytest.raises(upfuse.Error, match=f"need memory={memory},"):
        upfuse.accelerate(vae, cpu_reference=True, memory=memory - 1, **options).decode(z)


@pytest.mark.parametrize("room", [2, 9])
def test_spare_memory_keeps_the_last_heads_for_the_other_tiles(room, device, monkeypatch):
    (vae, twin), z, heads = with_twin("wan21", device), torch.randn(2, 4, 4, 1, 40, device=device), []
    memory, decode = least_memory(vae, z) * 2, Autoencoder.decode

    def noted(*args, **kwargs):
        for step in decode(*args, **kwargs):
            heads.append(len(step.runs) == len(args[0].stages))
            yield step
            del step

    monkeypatch.setattr(Autoencoder, "decode", noted)
    head_bytes = z[0, 0, 0].nbytes * twin.decoder.conv_in.out_channels
    monkeypatch.setattr(piece_plans, "most_bytes_in", lambda *_: room * head_bytes)
    assert_agree(upfuse.accelerate(vae, cpu_reference=True, memory=memory).decode(z).sample, twin.decode(z).sample)
    (plan,) = vae.decode._plans.values()
    expected = [tile == 0 or frame < 4 - room for tile in range(len(plan.pieces)) for frame in range(4)] * 2
    assert heads[-len(expected) :] == expected
    assert not all(expected)


@pytest.mark.gpu
def test_the_allocator_reserves_no_more_than_the_budget():
    # Its segments are multiples of 2 or 20 MiB.
    memory, rounding = 600e6, 40 << 20
    (vae, _), z = in_pieces("wan21", "cuda", memory=memory), torch.randn(1, 4, 12, 80, 120, device="cuda")
    vae.decode(z)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before, results = torch.cuda.memory_reserved(), [vae.decode(z).sample for _ in range(2)]
    assert torch.cuda.max_memory_reserved() - before - 2 * results[0].nbytes <= memory + rounding


def test_group_norms_leave_only_the_batch_to_cut(device):
    (vae, twin), z = with_twin("flux", device), torch.randn(3, 4, 6, 5, device=device)
    memory = least_memory(vae, z[:1])
    assert_agree(upfuse.accelerate(vae, cpu_reference=True, memory=memory).decode(z).sample, twin.decode(z).sample)
    with pytest.raises(upfuse.Error, match=r"latent of \[1, 4, 12, 10\].* need memory=.*cannot be cut"):
        vae.decode(torch.randn(1, 4, 12, 10, device=device))


@pytest.mark.parametrize("settings", [{"timestep_conditioning": True}, {"decoder_causal": True}])
def test_ltx_streams_with_each_samples_timestep_and_the_latest_weights(settings, device):
    from diffusers import AutoencoderKLLTXVideo

    twin = AutoencoderKLLTXVideo(**AUTOENCODERS["ltx"][1], **settings).eval().to(device)
    z, timesteps = torch.randn(2, 4, 24, 2, 1, device=device), torch.tensor([0.05, 0.7], device=device)
    others, vae = [timesteps] * twin.config.timestep_conditioning, copy.deepcopy(twin)
    upfuse.accelerate(vae, cpu_reference=True, memory=least_memory(vae, z, *others))
    for _ in range(2):
        assert_agree(vae.decode(z, *others).sample, twin.decode(z, *others).sample)
        for each in (vae, twin):
            each.decoder.conv_out.conv.weight.data.mul_(2)
    assert [piece.streams for plan in vae.decode._plans.values() for piece in plan.pieces] == [True]


def test_ltx_has_tiles_where_a_stream_would_not_fit(device):
    (vae, twin), z = with_twin("ltx", device), torch.randn(1, 4, 2, 2, 60, device=device)
    upfuse.accelerate(vae, cpu_reference=True, memory=least_memory(vae, z) * 1.5)
    assert_agree(vae.decode(z).sample, twin.decode(z).sample)
    assert [len(plan.pieces) > 1 for plan in vae.decode._plans.values()] == [True]


def test_it_follows_weights_and_copies_and_can_be_undone(device):
    (vae, twin), z = in_pieces("qwen_image", device, memory=1e9), torch.randn(1, 4, 1, 2, 3, device=device)
    vae.decode(z)
    for each in (vae, twin):
        each.decoder.conv_in.weight.data.mul_(2)
        each.decoder.conv_out.bias.data.add_(0.25)
    for each in (vae, copy.deepcopy(vae)):
        assert_agree(each.decode(z).sample, twin.decode(z).sample)
    assert upfuse.explain(vae.decode, [z]).share > 0.99
    assert torch.equal(upfuse.decelerate(vae).decode(z).sample, twin.decode(z).sample)


def test_all_stages_compile_before_one_runs_and_keep_one_layout(monkeypatch, regions):
    (vae, _), calls, run = in_pieces("qwen_image", "cpu", memory=1e9), [], Runner.run

    def noted(runner, find_pipeline, tensors, *others):
        calls.append((len(regions()), tensors[0].stride(1)))
        return run(runner, find_pipeline, tensors, *others)

    monkeypatch.setattr(Runner, "run", noted)
    vae.decode(torch.randn(1, 4, 1, 2, 3))
    assert {count for count, _ in calls} == {len(regions())}
    assert [stride for _, stride in calls[-3:]] == [1, 1, 1]


def test_under_autocast_and_in_inference_mode(device):
    (vae, twin), z = in_pieces("qwen_image", device, memory=1e9), torch.randn(1, 4, 1, 2, 3, device=device)
    exact = twin.decode(z).sample
    with torch.autocast(device, torch.bfloat16):
        ours, theirs = (each.decode(z).sample for each in (vae, twin))
    assert ours.dtype == theirs.dtype
    assert (ours - exact).norm() <= 1.5 * (theirs - exact).norm()
    with torch.inference_mode():
        assert_agree(vae.decode(z.clone()).sample, exact)


def test_what_pytorch_would_run_is_refused(device):
    (vae, _), z = in_pieces("qwen_image", device, memory=1e9), torch.randn(1, 4, 1, 2, 3, device=device)
    with torch.enable_grad(), pytest.raises(upfuse.Error, match=r"use torch\.no_grad"):
        vae.decode(z)
    with vae.decoder.conv_out.register_forward_hook(print), pytest.raises(upfuse.Error, match="conv_out' has a hook"):
        vae.decode(z)
    for memory in (0, float("nan"), "4GB"):
        with pytest.raises(upfuse.Error, match="positive number of bytes"):
            upfuse.accelerate(vae, memory=memory)
    with pytest.raises(upfuse.Error, match="no other `rest`"):
        upfuse.accelerate(vae, memory=1e9, rest="inductor")
    with pytest.raises(upfuse.Error, match="AutoencoderKLWan, not a AutoencoderDC"):
        in_pieces("sana", device, memory=1e9)


RANK = """
import sys
from pathlib import Path

import torch
from torch import distributed

import upfuse

rank, folder = int(sys.argv[1]), Path(sys.argv[2])
distributed.init_process_group("gloo", (folder / "store").as_uri(), world_size=2, rank=rank)
torch.backends.cudnn.allow_tf32 = False
vae, latents, memory = torch.load(folder / "given.pt", weights_only=False)
# The ranks need not cut their shares alike.
upfuse.accelerate(vae, cpu_reference=True, group=distributed.group.WORLD, memory=memory if rank else None)
with torch.no_grad():
    results = [vae.decode(z).sample for z in latents]
plans = vae.decode._plans.values()
windows = [[[own[4].stop - own[4].start for own in piece.windows[1:]] for piece in plan.pieces] for plan in plans]
torch.save((results, windows), folder / f"{rank}.pt")
distributed.destroy_process_group()
"""


def test_the_ranks_of_a_group_share_a_decode(tmp_path, device):
    vae, twin = with_twin("wan21", device)
    # The second is too small to divide.
    latents = [torch.randn(1, 4, 3, 2, width, device=device) for width in (40, 3)]
    torch.save((twin, latents, least_memory(vae, latents[0]) * 3), tmp_path / "given.pt")
    assert exit_codes_of_two_ranks(RANK, tmp_path, seconds=600) == [0, 0]
    (first, first_windows), (second, second_windows) = (torch.load(tmp_path / f"{i}.pt") for i in range(2))
    assert_agree(first, [twin.decode(z).sample for z in latents])
    assert all(map(torch.equal, first, second))
    # Half of each stage's width, and an overlap that shrinks from stage to stage.
    assert first_windows == [[[20 + 18, 40 + 14, 80 + 7]], [[3, 6, 12]]]
    assert second_windows == [[[29, 36, 51]] * 2, []]
