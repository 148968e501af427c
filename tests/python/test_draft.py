"""Both importers put views off and find idioms, with the same outcome."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
import yaml
from idioms import IDIOMS
from support import Net, assert_agree, disturbed, in_float64, parameter
from torch import nn

import upfuse

OPEN = {2: "height", 3: "width"}


def from_torch(module, x, folder):
    return upfuse.from_torch(module, [x], dynamic_shapes=((dict.fromkeys(OPEN, torch.export.Dim.DYNAMIC),),))


def from_onnx(module, x, folder):
    torch.onnx.export(module, (x,), folder / "m.onnx", input_names=["x"], dynamic_axes={"x": OPEN}, dynamo=False)
    return upfuse.from_onnx(folder / "m.onnx")


both = pytest.mark.parametrize(
    "importer", [from_torch, pytest.param(from_onnx, marks=pytest.mark.filterwarnings("ignore"))]
)


def ops_of(imported):
    """Their kinds and arguments, without the reshapes of weights."""
    spec = yaml.safe_load(imported.yaml)
    ops = [(op, {}) if isinstance(op, str) else next(iter(op.items())) for op in spec["ops"]]
    return [op for op in ops if op[0] != "reshape" or op[1].get("input") not in spec.get("params", ())]


def after_convolution(forward):
    layers = {
        "conv": nn.Conv2d(4, 8, 2, 1, 1),
        "norm": nn.LayerNorm(8),
        "linear": nn.Linear(8, 8),
        "gain": parameter(8),
    }
    return disturbed(Net(lambda m, x: forward(m, m.conv(x)), **layers)).eval()


def check(importer, forward, folder):
    """Returns the ops after the convolution."""
    module = after_convolution(forward)
    imported = importer(module, torch.randn(2, 4, 5, 6), folder)
    for x in (torch.randn(2, 4, 5, 6), torch.randn(2, 4, 7, 8)):
        assert_agree(imported.compile(device="cpu")(x), in_float64(module, x))
    return ops_of(imported)[1:]


def rms_norm(m, x):
    x = x.movedim(1, -1)
    return (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * m.gain).movedim(-1, 1)


def layer_norm(m, x):
    mean = x.mean(1, keepdim=True)
    return (x - mean) / ((x - mean).pow(2).mean(1, keepdim=True) + 1e-6).sqrt()


def on_tokens(m, x):
    tokens = x.flatten(2).transpose(1, 2)
    return (tokens + m.linear(m.norm(tokens))).transpose(1, 2).reshape(x.shape)


def convnext(m, x):
    return (m.gain * m.linear(m.norm(x.permute(0, 2, 3, 1))).relu()).permute(0, 3, 1, 2) + x


@both
@pytest.mark.parametrize(
    ("forward", "kinds"),
    [
        (rms_norm, "rms_norm mul"),
        (layer_norm, "layer_norm"),
        (on_tokens, "layer_norm linear add"),
        (convnext, "layer_norm linear relu mul add"),
        (lambda m, x: x * x.sigmoid(), "silu"),
        (lambda m, x: x.flatten(2).softmax(2).reshape(x.shape), "softmax"),
        (lambda m, x: x * x.mean((2, 3)).sigmoid()[:, :, None, None].expand_as(x), "mean sigmoid mul"),
        (lambda m, x: torch.cat([x[:, :, :1].repeat(1, 1, 2, 1), x, x[:, :, -1:]], 2), "pad"),
        (lambda m, x: torch.cat([x, torch.zeros_like(x)], 3), "pad"),
    ],
)
def test_no_view_is_left_around_an_idiom(importer, forward, kinds, tmp_path):
    ops = check(importer, forward, tmp_path)
    # An exporter writes a linear layer's bias apart.
    found = [kind for kind, _ in ops]
    if importer is from_onnx and "linear" in found:
        assert found.pop(found.index("linear") + 1) == "add"
    assert found == kinds.split()
    assert all(arguments["dim"] == 1 for kind, arguments in ops if kind.endswith(("norm", "linear")))


def in_chunks(bounds, norms="aa", dim=0):
    def forward(m, x):
        x = m.conv(x)
        chunks = (x[(slice(None),) * dim + (slice(*own),)] for own in bounds)
        return torch.cat([getattr(m, norm)(chunk) for norm, chunk in zip(norms, chunks, strict=True)], dim)

    layers = {name: nn.InstanceNorm2d(8, affine=True) for name in "ab"}
    return disturbed(Net(forward, conv=nn.Conv2d(4, 8, 1), c=nn.Identity(), **layers)).eval()


@both
@pytest.mark.parametrize(
    ("arguments", "is_joined"),
    [
        (([(0, 2), (2, 4), (4, None)], "aaa"), True),
        (([(0, 2), (2, None)], "cc", 2), True),
        (([(0, 2), (2, None)], "ab"), False),
        (([(0, 2), (2, None)], "aa", 2), False),
        (([(0, 2), (3, None)],), False),
        (([(0, 2), (2, 4)],), False),
        (([(2, None), (0, 2)],), False),
        (([(0, 2), (2, None), (2, None)], "aaa"), False),
        (([(0, 2), (2, -1), (-1, None)], "ccc", 2), False),
    ],
)
def test_chunks_are_joined_only_if_they_make_up_the_whole(importer, arguments, is_joined, tmp_path):
    module, x = in_chunks(*arguments), torch.randn(5, 4, 7, 8)
    imported = importer(module, x, tmp_path)
    assert_agree(imported.compile(device="cpu")(x), in_float64(module, x))
    assert ("cat" not in dict(ops_of(imported))) == is_joined


@both
def test_normalize_clamps_its_norm(importer, tmp_path):
    ops = check(importer, lambda m, x: F.normalize(x * 1e-3, dim=1, eps=2e-3) * m.gain[:, None, None], tmp_path)
    assert {"clamp", "sum"} <= {kind for kind, _ in ops} <= {"mul", "pow", "sum", "sqrt", "clamp", "div"}


def assigns_to_a_box(m, x):
    x[:, 1:3, :, 2:-1] = x[:, 4:6, :, 3:].tanh()
    return x


def assigns_to_channels(m, x):
    x[:, 0] = 2
    x[:, -1] = x[:, 1]
    return x


def shifts(m, x):
    y = torch.zeros_like(x)
    y[..., 1:] = x[..., :-1]
    return y


def pads_to_frames(m, x):
    frames = (x.shape[3] - 2) / 3 + 1
    frames = torch.ceil(frames).long() if torch.is_tensor(frames) else math.ceil(frames)
    return F.pad(x, (1, frames * 3 - x.shape[3]))


@both
@pytest.mark.parametrize(
    "forward",
    [
        assigns_to_a_box,
        assigns_to_channels,
        pads_to_frames,
        shifts,
        *map(IDIOMS.get, ("vector norms", "repeat", "no copies in front", "stack", "chunk", "global max")),
    ],
)
def test_what_published_models_do_at_open_sizes(importer, forward, tmp_path):
    check(importer, forward, tmp_path)


def test_a_norm_in_float32_between_layers_of_16_bits_is_one_op():
    def forward(m, x):
        return F.silu(rms_norm(m, x.float()).half())

    module = Net(lambda m, x: forward(m, m.conv(x)), conv=nn.Conv2d(4, 8, 1).half(), gain=1)
    x = torch.randn(1, 4, 3, 5).half() * 1000
    imported = upfuse.from_torch(module, [x])
    assert [kind for kind, _ in ops_of(imported)] == ["conv2d", "rms_norm", "silu"]
    assert_agree(imported.compile(device="cpu")(x), module(x).float())


def test_a_norm_stays_behind_a_shuffle():
    def forward(m, x):
        return rms_norm(m, x.view(2, 2, 2, 2, 6, 7).permute(0, 1, 4, 2, 5, 3).reshape(2, 2, 12, 14))

    imported = upfuse.from_torch(Net(forward, gain=1), [torch.randn(2, 8, 6, 7)])
    assert [kind for kind, _ in ops_of(imported)] == ["reshape", "permute", "reshape", "rms_norm"]


def random_step(rng, x, earlier):
    """`x` has an axis."""
    dim, keepdim = rng.randrange(x.dim()), rng.random() < 0.5
    alike = rng.choice([y for y in earlier if y.shape == x.shape])
    narrow = [rng.choice([1, size]) for size in x.shape[rng.randrange(x.dim()) :]]

    def weight(*shape):
        return torch.arange(torch.Size(shape).numel()).add(1).sin().view(shape)

    views = [
        lambda: x.permute(rng.sample(range(x.dim()), x.dim())),
        lambda: x.flatten(dim, min(dim + 1, x.dim() - 1)),
        lambda: x.unsqueeze(rng.randint(0, x.dim())) if x.dim() < 5 else x.squeeze(),
        lambda: x.reshape(rng.choice([y for y in earlier if y.numel() == x.numel()]).shape),
        lambda: x.unflatten(dim, (2, -1)) if x.shape[dim] % 2 == 0 and x.dim() < 6 else x,
    ]
    ops = [
        lambda: x.sin() + alike,
        lambda: x * weight(*narrow),
        lambda: x - x.amax(dim, keepdim=True).expand_as(x) / 2,
        lambda: x.mean(dim, keepdim=keepdim),
        lambda: x.softmax(dim) * 3,
        lambda: F.rms_norm(x, x.shape[-2:], weight(*x.shape[-2:]), 0.1),
        lambda: F.linear(x, weight(3, x.shape[-1])) if x.dim() < 6 else x,
        lambda: torch.cat([rng.choice([alike, x.narrow(dim, -1, 1), x.narrow(dim, 0, 1), torch.ones_like(x)]), x], dim),
        lambda: x.narrow(dim, x.shape[dim] // 2, 1),
        lambda: torch.where(weight(*narrow) > 0, x, alike.cos()),
    ]
    return rng.choice(views + views + ops)()


@pytest.mark.parametrize("seed", range(24))
def test_random_views(seed):
    def forward(m, x):
        rng, values = random.Random(seed), [x]
        for _ in range(16):
            values.append(random_step(rng, rng.choice(values[-2:]), values))
            values[-1] = values[-1] if values[-1].dim() else x
        return [value + 2 for value in values[-3:]]

    x = torch.randn(random.Random(seed).choice([(2, 3, 4), (1, 4, 2, 3), (2, 1, 2, 2)]))
    got = upfuse.from_torch(Net(forward), [x]).compile(device="cpu")(x)
    torch.testing.assert_close(list(got), forward(None, x), rtol=1e-4, atol=1e-4)
