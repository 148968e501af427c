"""Where the backend's regions start and end, and what the user is told of them."""

import warnings
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from random_programs import check_random_program, same
from support import Net, assert_agree, disturbed, in_float64, up
from torch import nn
from torch.utils.checkpoint import checkpoint

import upfuse
from upfuse.pytorch.backend import warn_once


def compiled(module, **arguments):
    return torch.compile(module, backend="upfuse", options={"rest": "eager", "cpu_reference": True}, **arguments)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(40))
def test_a_random_program_does_what_it_does_in_eager_mode(seed):
    check_random_program(seed, lambda module: compiled(module, dynamic=seed % 4 == 0))


def attend(m, x):
    tokens = m.norm(m.first(x).relu().transpose(1, 2))
    attended = F.scaled_dot_product_attention(m.linear(tokens), tokens, tokens)
    return m.second(m.linear(attended).transpose(1, 2).tanh())


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda m, x: m.first(x).relu_() + m.second(x).relu_(), [["conv1d", "relu", "conv1d", "relu", "add"]]),
        (lambda m, x: m.linear(m.first(m.linear(x))), [["linear", "conv1d", "linear"]]),
        (lambda m, x: m.linear(m.first(m.linear(x.roll(1)))).roll(1), [["conv1d"]]),
        (lambda m, x: m.second(m.linear(m.first(x))).roll(1), [["conv1d", "linear", "conv1d"]]),
        (lambda m, x: m.second(m.first(x).tanh().roll(1).relu()), [["conv1d", "tanh"], ["relu", "conv1d"]]),
        (attend, [["conv1d", "relu", "layer_norm", "permute"], ["permute", "tanh", "conv1d"]]),
    ],
)
def test_regions(forward, expected, regions):
    module = disturbed(Net(forward, first=same(), second=same(), linear=nn.Linear(4, 4), norm=nn.LayerNorm(4)))
    x = torch.randn(2, 4, 4)
    assert_agree(compiled(module)(x), in_float64(module, x))
    assert [sorted(ops) for ops in regions()] == [sorted(ops) for ops in expected]


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    "ending",
    [lambda y: y.chunk(2, 1), lambda y: (y, y[..., 1:], y.transpose(0, 2)), lambda y: [y.permute(2, 0, 3, 1).exp()]],
)
def test_views_and_other_strides_end_no_region(ending, memory_format, device, regions):
    def forward(m, x):
        early = ending(m.first(x))
        return *early, m.second(early[0].mean() * x)

    module = Net(forward, first=up(), second=up()).to(device, memory_format=memory_format)
    x = torch.randn(2, 4, 3, 4, device=device).contiguous(memory_format=memory_format)
    got, expected = compiled(module)(x), module(x)
    assert [y.stride() for y in got] == [y.stride() for y in expected]
    assert_agree(*([y.add_(1) for y in each] for each in (got, expected)))
    assert [ops.count("conv_transpose2d") for ops in regions()] == [2]


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    "ending",
    [
        lambda y: y.flatten(2).unsqueeze(1).mT.clone(memory_format=torch.contiguous_format).exp(),
        lambda y: y[:, :1].exp(),
        lambda y: y.exp().unsqueeze(1).transpose(1, 2),
    ],
)
@pytest.mark.parametrize(
    "run", [compiled, partial(upfuse.accelerate, cpu_reference=True)], ids=["backend", "accelerate"]
)
def test_axes_of_length_1_have_pytorchs_strides_too(run, ending, memory_format, device, regions):
    if run is not compiled and device == "cuda" and memory_format == torch.channels_last:
        pytest.skip("on a GPU, torch.export takes a convolution's result for contiguous")
    module = Net(lambda m, x: ending(m.first(x)), first=up()).to(device, memory_format=memory_format)
    x = torch.randn(2, 4, 3, 4, device=device).contiguous(memory_format=memory_format)
    expected, got = module(x), run(module)(x)
    assert got.stride() == expected.stride()
    assert_agree(got, expected)
    assert ["exp" in ops for ops in regions()] == [True]


CACHES = {
    "slice": lambda y, x: y[:, :, -2:].clone(),
    "whole": lambda y, x: y.clone(),
    "joined": lambda y, x: torch.cat([x[:, :, -1].unsqueeze(2), y[:, :, -1:].clone()], 2),
    "twice": lambda y, x: torch.cat([y[:, :, :1], y[:, :, -1:]], 2),
}


@pytest.mark.parametrize("returned", CACHES.values(), ids=CACHES)
def test_a_copy_that_is_returned_as_a_cache_starts_no_region(returned, device, regions):
    def forward(m, x):
        resized = F.interpolate(x, scale_factor=2)
        cache = returned(resized, x)
        return m.first(resized), cache

    module, x = disturbed(Net(forward, first=same())).to(device), torch.randn(2, 4, 5, device=device)
    assert_agree(compiled(module)(x), in_float64(module, x))
    (ops,) = regions()
    assert {"conv1d", "interpolate"} <= set(ops)


def test_a_region_reads_one_that_starts_later(regions):
    def forward(m, x):
        return m.narrow(x.half()).relu() + m.wide(x).tanh()

    module, x = Net(forward, narrow=same().half(), wide=same()), torch.randn(2, 4, 5)
    torch.testing.assert_close(compiled(module)(x), module(x), rtol=0, atol=4e-3)
    assert sum(ops.count("conv1d") for ops in regions()) == len(regions()) == 2


def test_sizes_that_are_read_from_tensors_end_no_region(device, regions):
    def forward(m, x):
        low = m.down(x)
        high = F.interpolate(m.up(low), x.shape[2:])
        return m.last(F.pad(low, (0, x.size(2) - low.size(2))) + high.flatten(1).view(high.size()))

    module = Net(forward, down=nn.Conv1d(4, 4, 3, 2), up=up(1, outputs=4), last=same()).to(device)
    fast = compiled(module, dynamic=True, fullgraph=True)
    for length in (11, 20):
        x = torch.randn(2, 4, length, device=device)
        assert_agree(fast(x), in_float64(module, x))
    assert [ops.count("conv1d") for ops in regions()] == [2]


def test_float32_around_a_body_of_16_bits_ends_no_region(device, regions):
    def forward(m, x):
        return m.last(m.body(x)).float() * 1e6 + x

    body = nn.Sequential(same(), nn.GroupNorm(2, 4), nn.SiLU())
    module, x = disturbed(Net(forward, body=body, last=same())).to(device), torch.randn(2, 4, 9, device=device)
    with torch.autocast(device, torch.float16):
        result = compiled(module)(x)
    assert result.dtype == torch.float32
    assert_agree((result / 1e6).half(), in_float64(module, x) / 1e6)
    assert len(regions()) == 1


def test_an_integer_input_is_not_rounded_to_the_body():
    module = Net(lambda m, x, counts: m.conv(x).float() + counts.float(), conv=same().half())
    inputs = torch.randn(2, 4, 3).half(), torch.tensor([70001, 2049, 5])
    torch.testing.assert_close(compiled(module)(*inputs), module(*inputs), rtol=0, atol=0.02)


def test_explain_gives_shares_and_reasons(capsys):
    def forward(m, x):
        y = m.up(m.body(x).roll(1))
        return F.conv1d(y, m.last.weight * y.mean())

    module = Net(forward, body=nn.Sequential(same(), same()), up=up(1, 4, 8, 2, 2, 0), last=nn.Conv1d(8, 5, 1))
    explanation = upfuse.explain(module, [torch.randn(1, 4, 10)])
    assert [region.multiplies for region in explanation.regions] == [2 * 10 * 4 * 4 * 3, 10 * 4 * 8 * 2]
    assert explanation.share == 1600 / 2400
    assert capsys.readouterr().out.splitlines() == [
        "upfuse takes 66.7% of the convolutions' multiplies, in 2 regions",
        " 40.0%  region 1: 2 convolutions, from conv1d in 'body.0' to conv1d in 'body.1'",
        "          ends before roll: a spec has no such op",
        " 26.7%  region 2: conv_transpose1d in 'up'",
        "          ends before conv1d: its weight does not come from the module's weights alone",
        " 33.3%  PyTorch keeps conv1d",
        "          its weight does not come from the module's weights alone",
    ]


def test_explain_counts_each_run_of_a_graph():
    def forward(m, x):
        for _ in range(3):
            x = m.conv(x)
            torch._dynamo.graph_break()
        return x

    conv = Net(lambda m, x: m.inner(x), inner=same())
    explanation = upfuse.explain(Net(forward, conv=conv), [torch.randn(1, 4, 10)])
    assert sum(region.multiplies for region in explanation.regions) == 3 * 10 * 4 * 4 * 3


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("hide", "place", "reason"),
    [
        (lambda layer, x: torch.compiler.disable(layer.forward)(x), "convolution in 'hidden'", "outside its graphs"),
        (
            lambda m, x: torch.convolution(x, m.weight, None, [1], [1], [1], True, [0], 1),
            "convolution",
            "inside a call",
        ),
        (lambda layer, x: checkpoint(layer, x, use_reentrant=False), "checkpoint", "inside a call"),
        (lambda layer, x: torch.cond(x.sum() > 0, layer, layer, (x,)), "cond", "inside a call"),
    ],
)
def test_explain_counts_the_convolutions_that_no_graph_shows(hide, place, reason, mode):
    module = Net(lambda m, x: hide(m.hidden, m.shown(x)), shown=same(), hidden=same())
    with mode():
        explanation = upfuse.explain(module, [torch.randn(1, 4, 10)])
    (kept,) = explanation.kept
    assert (explanation.share, kept.multiplies) == (0.5, 10 * 4 * 4 * 3)
    assert place in kept.convolutions[0]
    assert reason in kept.reason


@pytest.mark.parametrize(
    ("forward", "reason"),
    [(lambda m, x: x.relu(), "it has no convolution"), (lambda m, x: F.conv1d(x, x), "its weight does not come from")],
)
def test_the_backend_warns_once_if_it_takes_nothing(forward, reason):
    warn_once.cache_clear()
    fast = compiled(Net(forward), dynamic=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for length in (3, 4):
            fast(torch.randn(2, 4, length))
    assert sum(reason in str(warning.message) for warning in caught) == 1


def test_a_part_without_convolutions_is_no_cause_for_a_warning():
    def forward(m, x):
        x = x.relu()
        torch._dynamo.graph_break()
        x = m.conv(x)
        torch._dynamo.graph_break()
        return x.tanh()

    warn_once.cache_clear()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "upfuse")
        assert compiled(Net(forward, conv=same()))(torch.randn(2, 4, 3)).shape == (2, 4, 3)


def test_a_region_for_which_cudnn_is_quickest_stays_with_pytorch_unless_an_option_asks(regions):
    model, x = nn.Conv1d(64, 64, 64, stride=64, bias=False), torch.randn(1, 64, 256)
    warn_once.cache_clear()
    with pytest.warns(UserWarning, match="cuDNN is estimated to be quickest"):
        compiled(model)(x)
    assert regions() == []
    torch.compiler.reset()
    torch.compile(model, backend="upfuse", options={"rest": "eager", "cpu_reference": True, "backend": "fused"})(x)
    assert regions() == [["conv1d"]]
