"""Whole decoders, with the layer sizes of the public models that they are named after, and random weights."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class MeanOf(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        first, *rest = (branch(x) for branch in self)
        return sum(rest, first) / len(self)


class Snake(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.rand(1, channels, 1) + 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return x + (self.alpha + 1e-9).reciprocal() * torch.sin(self.alpha * x).pow(2)


def conv1d(cin: int, cout: int, kernel: int, dilation: int = 1) -> nn.Conv1d:
    return nn.Conv1d(cin, cout, kernel, dilation=dilation, padding=dilation * (kernel - 1) // 2)


def conv3x3(cin: int, cout: int, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(cin, cout, 3, padding=1, bias=bias)


def vocoder(cin: int, c: int, rates: Sequence[int], branches: Callable[[int], list[nn.Module]]) -> nn.Module:
    layers: list[nn.Module] = [conv1d(cin, c, 7)]
    for rate in rates:
        layers += [
            nn.LeakyReLU(0.1),
            nn.ConvTranspose1d(c, c // 2, 2 * rate, rate, rate // 2),
            MeanOf(branches(c // 2)),
        ]
        c //= 2
    return nn.Sequential(*layers, nn.LeakyReLU(), conv1d(c, 1, 7), nn.Tanh())


def hifigan() -> nn.Module:
    """HiFi-GAN V1."""

    def pair(c: int, kernel: int, dilation: int) -> nn.Module:
        return Residual(nn.LeakyReLU(0.1), conv1d(c, c, kernel, dilation), nn.LeakyReLU(0.1), conv1d(c, c, kernel))

    return vocoder(
        80, 512, [8, 8, 2, 2], lambda c: [nn.Sequential(*(pair(c, k, d) for d in (1, 3, 5))) for k in (3, 7, 11)]
    )


def piper() -> nn.Module:
    """The waveform decoder of a medium Piper (VITS) voice."""

    def branch(c: int, kernel: int, dilations: Sequence[int]) -> nn.Module:
        return nn.Sequential(*(Residual(nn.LeakyReLU(0.1), conv1d(c, c, kernel, d)) for d in dilations))

    return vocoder(192, 256, [8, 8, 4], lambda c: [branch(c, 3, (1, 2)), branch(c, 5, (2, 6)), branch(c, 7, (3, 12))])


def dac() -> nn.Module:
    """The Descript Audio Codec at 44 kHz."""
    c = 1536
    layers: list[nn.Module] = [conv1d(1024, c, 7)]
    for rate in (8, 8, 4, 2):
        layers += [Snake(c), nn.ConvTranspose1d(c, c // 2, 2 * rate, rate, rate // 2)]
        c //= 2
        layers += [Residual(Snake(c), conv1d(c, c, 7, d), Snake(c), conv1d(c, c, 1)) for d in (1, 3, 9)]
    return nn.Sequential(*layers, Snake(c), conv1d(c, 1, 7), nn.Tanh())


class VaeBlock(nn.Module):
    def __init__(self, cin: int, cout: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.GroupNorm(32, cin, 1e-6),
            nn.SiLU(),
            conv3x3(cin, cout),
            nn.GroupNorm(32, cout, 1e-6),
            nn.SiLU(),
            conv3x3(cout, cout),
        )
        self.shortcut = nn.Conv2d(cin, cout, 1) if cin != cout else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.body(x)


def sd_vae() -> nn.Module:
    """Stable Diffusion's VAE decoder, less its one attention block."""
    layers: list[nn.Module] = [conv3x3(4, 512), VaeBlock(512, 512), VaeBlock(512, 512)]
    for level, (cin, c) in enumerate([(512, 512), (512, 512), (512, 256), (256, 128)]):
        layers += [VaeBlock(cin, c), VaeBlock(c, c), VaeBlock(c, c)]
        if level < 3:
            layers += [nn.Upsample(scale_factor=2), conv3x3(c, c)]
    return nn.Sequential(*layers, nn.GroupNorm(32, 128, 1e-6), nn.SiLU(), conv3x3(128, 3))


def taesd() -> nn.Module:
    """The tiny autoencoder for Stable Diffusion."""

    def block() -> list[nn.Module]:
        return [Residual(conv3x3(64, 64), nn.ReLU(), conv3x3(64, 64), nn.ReLU(), conv3x3(64, 64)), nn.ReLU()]

    layers: list[nn.Module] = [nn.Tanh(), conv3x3(4, 64), nn.ReLU()]
    for _ in range(3):
        layers += [*block(), *block(), *block(), nn.Upsample(scale_factor=2), conv3x3(64, 64, bias=False)]
    return nn.Sequential(*layers, *block(), conv3x3(64, 3))


class CompactUpscaler(nn.Module):
    """Real-ESRGAN's compact video model, four times larger."""

    def __init__(self) -> None:
        super().__init__()
        body = [layer for cin in [3] + [64] * 16 for layer in (conv3x3(cin, 64), nn.PReLU(64))]
        self.body = nn.Sequential(*body, conv3x3(64, 48), nn.PixelShuffle(4))

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + F.interpolate(x, scale_factor=4)


class UNet(nn.Module):
    def __init__(self, down: list[nn.Module], up: list[nn.Module], merge: list[nn.Module], head: nn.Module) -> None:
        super().__init__()
        self.down, self.up, self.merge, self.head = nn.ModuleList(down), nn.ModuleList(up), nn.ModuleList(merge), head

    def forward(self, x: Tensor) -> Tensor:
        skips = [x := stage(x) for stage in self.down][:-1]
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


def double_conv(cin: int, c: int) -> nn.Module:
    return nn.Sequential(*(m for i in (cin, c) for m in (conv3x3(i, c, bias=False), nn.BatchNorm2d(c), nn.ReLU())))


def unet() -> nn.Module:
    widths = [64, 128, 256, 512]
    return UNet(
        [double_conv(3, 64), *(nn.Sequential(nn.MaxPool2d(2), double_conv(c, 2 * c)) for c in widths)],
        [nn.ConvTranspose2d(2 * c, c, 2, 2) for c in widths[::-1]],
        [double_conv(2 * c, c) for c in widths[::-1]],
        nn.Conv2d(64, 2, 1),
    )


def nnunet() -> nn.Module:
    """nnU-Net's usual 3D plan."""

    def double(cin: int, c: int, stride: int = 1) -> nn.Module:
        return nn.Sequential(
            *(
                m
                for i, s in ((cin, stride), (c, 1))
                for m in (nn.Conv3d(i, c, 3, s, 1), nn.InstanceNorm3d(c, affine=True), nn.LeakyReLU())
            )
        )

    widths = [32, 64, 128, 256, 320, 320]
    steps = list(itertools.pairwise(widths))
    return UNet(
        [double(1, 32), *(double(a, b, 2) for a, b in steps)],
        [nn.ConvTranspose3d(b, a, 2, 2) for a, b in steps[::-1]],
        [double(2 * a, a) for a, _ in steps[::-1]],
        nn.Conv3d(32, 14, 1),
    )


def cyclegan() -> nn.Module:
    def normed(conv: nn.Module, c: int) -> list[nn.Module]:
        return [conv, nn.InstanceNorm2d(c), nn.ReLU()]

    def block() -> nn.Module:
        return Residual(
            nn.ReflectionPad2d(1),
            *normed(nn.Conv2d(256, 256, 3), 256),
            nn.ReflectionPad2d(1),
            nn.Conv2d(256, 256, 3),
            nn.InstanceNorm2d(256),
        )

    return nn.Sequential(
        nn.ReflectionPad2d(3),
        *normed(nn.Conv2d(3, 64, 7), 64),
        *normed(nn.Conv2d(64, 128, 3, 2, 1), 128),
        *normed(nn.Conv2d(128, 256, 3, 2, 1), 256),
        *(block() for _ in range(9)),
        *normed(nn.ConvTranspose2d(256, 128, 3, 2, 1, 1), 128),
        *normed(nn.ConvTranspose2d(128, 64, 3, 2, 1, 1), 64),
        nn.ReflectionPad2d(3),
        nn.Conv2d(64, 3, 7),
        nn.Tanh(),
    )


# Each model, and the input of one typical call.
MODELS: dict[str, tuple[Callable[[], nn.Module], list[int]]] = {
    "hifigan": (hifigan, [4, 80, 512]),
    "piper": (piper, [8, 192, 512]),
    "dac": (dac, [1, 1024, 864]),
    "sd_vae": (sd_vae, [1, 4, 64, 64]),
    "taesd": (taesd, [1, 4, 128, 128]),
    "compact_upscaler": (CompactUpscaler, [1, 3, 540, 960]),
    "unet": (unet, [8, 3, 256, 256]),
    "nnunet": (nnunet, [1, 1, 128, 128, 128]),
    "cyclegan": (cyclegan, [4, 3, 256, 256]),
}
