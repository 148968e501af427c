"""More whole decoders, for `--models other_models`, with other widths, rates and padding than those of decoder_models.

They too have the layer sizes of the public models that they are named after, and random weights.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from decoder_models import MeanOf, Residual, Snake, UNet, conv1d, conv3x3, double_conv
from torch import Tensor, nn


class Shortcut(nn.Module):
    """A residual block whose skip path is a 1x1 convolution."""

    def __init__(self, c: int, *body: nn.Module) -> None:
        super().__init__()
        self.skip, self.body = nn.Conv1d(c, c, 1), nn.Sequential(*body)

    def forward(self, x: Tensor) -> Tensor:
        return self.skip(x) + self.body(x)


def upsample1d(cin: int, cout: int, rate: int) -> nn.Module:
    return nn.ConvTranspose1d(cin, cout, 2 * rate, rate, (rate + 1) // 2, rate % 2)


def hifigan_like(cin: int, c: int, rates: Sequence[int], uses_snake: bool = False) -> nn.Module:
    def activation(c: int) -> nn.Module:
        return Snake(c) if uses_snake else nn.LeakyReLU(0.1)

    def pair(c: int, kernel: int, dilation: int) -> nn.Module:
        return Residual(activation(c), conv1d(c, c, kernel, dilation), activation(c), conv1d(c, c, kernel))

    layers: list[nn.Module] = [conv1d(cin, c, 7)]
    for rate in rates:
        layers += [activation(c), upsample1d(c, c // 2, rate)]
        c //= 2
        layers.append(MeanOf([nn.Sequential(*(pair(c, k, d) for d in (1, 3, 5))) for k in (3, 7, 11)]))
    return nn.Sequential(*layers, activation(c), conv1d(c, 1, 7), nn.Tanh())


def melgan(c: int, rates: Sequence[int], depth: int, bands: int) -> nn.Module:
    def reflecting(cin: int, cout: int, kernel: int, dilation: int = 1) -> list[nn.Module]:
        return [nn.ReflectionPad1d(dilation * (kernel - 1) // 2), nn.Conv1d(cin, cout, kernel, dilation=dilation)]

    leaky = nn.LeakyReLU(0.2)
    layers = reflecting(80, c, 7)
    for rate in rates:
        layers += [leaky, upsample1d(c, c // 2, rate)]
        c //= 2
        layers += [Shortcut(c, leaky, *reflecting(c, c, 3, 3**i), leaky, nn.Conv1d(c, c, 1)) for i in range(depth)]
    return nn.Sequential(*layers, leaky, *reflecting(c, bands, 7), nn.Tanh())


def encodec() -> nn.Module:
    """EnCodec's causal decoder at 24 kHz, less its LSTM."""

    def causal(cin: int, cout: int, kernel: int) -> list[nn.Module]:
        return [nn.ReflectionPad1d((kernel - 1, 0)), nn.Conv1d(cin, cout, kernel)]

    c = 512
    layers = causal(128, c, 7)
    for rate in (8, 5, 4, 2):
        layers += [nn.ELU(), nn.ConvTranspose1d(c, c // 2, 2 * rate, rate), nn.ConstantPad1d((0, -rate), 0)]
        c //= 2
        layers.append(Shortcut(c, nn.ELU(), *causal(c, c // 2, 3), nn.ELU(), nn.Conv1d(c // 2, c, 1)))
    return nn.Sequential(*layers, nn.ELU(), *causal(c, 1, 7))


def snac() -> nn.Module:
    """SNAC at 24 kHz, whose wide kernels are depthwise, less its noise."""

    def unit(c: int, dilation: int) -> nn.Module:
        depthwise = nn.Conv1d(c, c, 7, dilation=dilation, padding=3 * dilation, groups=c)
        return Residual(Snake(c), depthwise, Snake(c), nn.Conv1d(c, c, 1))

    c = 1024
    layers: list[nn.Module] = [nn.Conv1d(768, 768, 7, padding=3, groups=768), nn.Conv1d(768, c, 1)]
    for rate in (8, 8, 4, 2):
        layers += [Snake(c), upsample1d(c, c // 2, rate)]
        c //= 2
        layers += [unit(c, dilation) for dilation in (1, 3, 9)]
    return nn.Sequential(*layers, Snake(c), conv1d(c, 1, 7), nn.Tanh())


class DenseBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.growing = nn.ModuleList(conv3x3(64 + 32 * i, 32) for i in range(4))
        self.last = conv3x3(192, 64)

    def forward(self, x: Tensor) -> Tensor:
        pieces = [x]
        for conv in self.growing:
            pieces.append(F.leaky_relu(conv(torch.cat(pieces, 1)), 0.2))
        return x + 0.2 * self.last(torch.cat(pieces, 1))


class Damped(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + 0.2 * super().forward(x)


def esrgan() -> nn.Module:
    """Real-ESRGAN's model for animation, with 2 of its 6 blocks."""
    blocks = [Damped(DenseBlock(), DenseBlock(), DenseBlock()) for _ in range(2)]
    layers: list[nn.Module] = [conv3x3(3, 64), Residual(*blocks, conv3x3(64, 64))]
    for _ in range(2):
        layers += [nn.Upsample(scale_factor=2), conv3x3(64, 64), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, conv3x3(64, 64), nn.LeakyReLU(0.2), conv3x3(64, 3))


def srresnet() -> nn.Module:
    def normed() -> list[nn.Module]:
        return [conv3x3(64, 64), nn.BatchNorm2d(64)]

    blocks = [Residual(*normed(), nn.PReLU(), *normed()) for _ in range(16)]
    layers: list[nn.Module] = [nn.Conv2d(3, 64, 9, padding=4), nn.PReLU(), Residual(*blocks, *normed())]
    for _ in range(2):
        layers += [conv3x3(64, 256), nn.PixelShuffle(2), nn.PReLU()]
    return nn.Sequential(*layers, nn.Conv2d(64, 3, 9, padding=4), nn.Tanh())


def neural_style() -> nn.Module:
    """The image transformation network of Johnson, Alahi and Fei-Fei."""

    def normed(cin: int, c: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
        return [nn.ReflectionPad2d(kernel // 2), nn.Conv2d(cin, c, kernel, stride), nn.InstanceNorm2d(c, affine=True)]

    relu = nn.ReLU()
    layers = [*normed(3, 32, 9), relu, *normed(32, 64, stride=2), relu, *normed(64, 128, stride=2), relu]
    layers += [Residual(*normed(128, 128), relu, *normed(128, 128)) for _ in range(5)]
    for c in (128, 64):
        layers += [nn.Upsample(scale_factor=2), *normed(c, c // 2), relu]
    return nn.Sequential(*layers, nn.ReflectionPad2d(4), nn.Conv2d(32, 3, 9))


def bilinear_unet() -> nn.Module:
    """A narrow U-Net that resizes in place of transposed convolutions."""
    widths = [32, 64, 128, 256]
    return UNet(
        [double_conv(3, 32), *(nn.Sequential(nn.MaxPool2d(2), double_conv(c, 2 * c)) for c in widths)],
        [nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True) for _ in widths],
        [double_conv(3 * c, c) for c in widths[::-1]],
        nn.Conv2d(32, 1, 1),
    )


def segresnet() -> nn.Module:
    """The decoder of MONAI's SegResNet, less its skips."""

    def block(c: int) -> nn.Module:
        return Residual(
            *(m for _ in range(2) for m in (nn.GroupNorm(8, c), nn.ReLU(), nn.Conv3d(c, c, 3, padding=1, bias=False)))
        )

    layers: list[nn.Module] = []
    for c in (64, 32, 16):
        layers += [nn.Conv3d(2 * c, c, 1, bias=False), nn.Upsample(scale_factor=2, mode="trilinear"), block(c)]
    return nn.Sequential(*layers, nn.GroupNorm(8, 16), nn.ReLU(), nn.Conv3d(16, 3, 1))


MODELS: dict[str, tuple[Callable[[], nn.Module], list[int]]] = {
    "hifigan_v2": (functools.partial(hifigan_like, 80, 128, [8, 8, 2, 2]), [8, 80, 512]),
    "speecht5": (functools.partial(hifigan_like, 80, 512, [4, 4, 4, 4]), [2, 80, 600]),
    "bigvgan_snake": (functools.partial(hifigan_like, 100, 384, [5, 4, 3, 2], uses_snake=True), [2, 100, 1000]),
    "melgan": (functools.partial(melgan, 512, [8, 8, 2, 2], 3, 1), [8, 80, 500]),
    "multi_band_melgan": (functools.partial(melgan, 384, [5, 5, 3], 4, 4), [16, 80, 400]),
    "encodec": (encodec, [8, 128, 750]),
    "snac": (snac, [2, 768, 468]),
    "esrgan": (esrgan, [1, 3, 256, 256]),
    "srresnet": (srresnet, [1, 3, 270, 480]),
    "neural_style": (neural_style, [1, 3, 1080, 1080]),
    "bilinear_unet": (bilinear_unet, [4, 3, 512, 512]),
    "segresnet": (segresnet, [1, 128, 20, 20, 16]),
}
