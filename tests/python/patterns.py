"""Small modules with the ops of specs/core and specs/kernelbench, each written in one of the ordinary ways."""

import torch
import torch.nn.functional as F
from support import Net, disturbed, parameter, up
from torch import nn

PLANE, VOLUME = (2, 4, 6, 8), (2, 4, 4, 6, 4)
PATTERNS = {}


def pattern(*shapes, **attributes):
    def register(forward):
        PATTERNS[forward.__name__] = lambda: (
            disturbed(Net(forward, **{name: make() for name, make in attributes.items()})),
            [torch.randn(shape) for shape in shapes],
        )

    return register


def up2():
    return up(2, output_padding=1)


def up3():
    return up(3, output_padding=1)


@pattern(PLANE, up=up2, bias=lambda: parameter(8, 1, 1))
def kb002_bias_clamp_scale(m, x):
    x = torch.clamp(m.up(x) + m.bias, min=0.0, max=1.0)
    return torch.clamp(x * 2.0, min=0.0, max=1.0) / 2.0


@pattern(VOLUME, up=up3, shift=parameter, norm=lambda: nn.LayerNorm(8), pool=lambda: nn.AvgPool3d(2), gelu=nn.GELU)
def kb003_layer_norm_pool_gelu(m, x):
    return m.gelu(m.pool(m.norm(m.up(x) + m.shift)))


@pattern(PLANE, up=lambda: up(2, kernel_size=4, output_padding=1), bias=lambda: parameter(8))
def kb005_sub_tanh(m, x):
    return torch.tanh(m.up(x) - m.bias.view(1, -1, 1, 1))


@pattern(PLANE, up=lambda: up(2, stride=1), pool=lambda: nn.MaxPool2d(2, 2), clip=lambda: nn.Hardtanh(-1, 1))
def kb010_max_pool_mean_tanh(m, x):
    return torch.tanh(torch.mean(m.clip(m.pool(m.up(x))), dim=(2, 3), keepdim=True))


@pattern(PLANE, up=lambda: up(2, 4, 8, 5, 1), norm=lambda: nn.BatchNorm2d(8), groups=lambda: nn.GroupNorm(4, 8))
def kb011_batch_norm_pool_group_norm(m, x):
    return m.groups(F.max_pool2d(m.norm(m.up(x)).tanh(), kernel_size=2, stride=2))


@pattern(VOLUME, up=lambda: up(3, stride=1), bias=lambda: parameter(1, 8, 1, 1, 1))
def kb013_mean_softmax_tanh(m, x):
    x = m.up(x).mean(dim=2, keepdim=True) + m.bias
    return torch.tanh(torch.softmax(x, dim=1)) * 2.0


@pattern(VOLUME, up=lambda: up(3), norm=lambda: nn.BatchNorm3d(8))
def kb015_batch_norm_center(m, x):
    x = m.norm(m.up(x))
    return x - torch.mean(x, dim=(2, 3, 4), keepdim=True)


@pattern(PLANE, up=up2)
def kb016_mish_hardtanh(m, x):
    return F.hardtanh(F.mish(m.up(x)) + 0.5, min_val=-1, max_val=1) * 2


@pattern(PLANE, up=lambda: up(2, stride=1, padding=0), norm=lambda: nn.GroupNorm(4, 8))
def kb019_gelu_group_norm(m, x):
    return m.norm(F.gelu(m.up(x)))


@pattern(VOLUME, up=up3, bias=lambda: parameter(8, 1, 1, 1))
def kb020_residuals(m, x):
    x = m.up(x)
    original = x.clone().detach()
    x += m.bias
    x += original
    return x * original + original


@pattern(VOLUME, (2, 8, 8, 12, 8), up=up3)
def kb026_add_hardswish(m, x, skip):
    x = m.up(x) + skip
    return x * F.hardswish(x)


@pattern(VOLUME, up=lambda: up(3, kernel_size=4), norm=lambda: nn.LayerNorm(8, eps=1e-5))
def kb034_layer_norm_gelu(m, x):
    return F.gelu(m.norm(m.up(x))) * 1.0


@pattern(PLANE, up=up2, bias=lambda: parameter(1, 1, 1))
def kb036_min_sum_gelu(m, x):
    x = torch.min(m.up(x), dim=1, keepdim=True)[0]
    return F.gelu(torch.sum(x, dim=2, keepdim=True)) + m.bias


@pattern(VOLUME, pool=lambda: nn.AvgPool3d(2), up=up3, scale=lambda: parameter(1, 8, 1, 1, 1))
def kb038_pool_clamp_spatial_softmax(m, x):
    x = torch.clamp(m.up(m.pool(x)), 0.0, 1.0)
    b, c, d, h, w = x.shape
    return torch.softmax(x.view(b, c, -1), dim=2).view(b, c, d, h, w) * m.scale


@pattern(PLANE, up=lambda: up(2, stride=1, padding=0), bias=lambda: parameter(8, 1, 1))
def kb042_mean_logsumexp(m, x):
    x = torch.mean(m.up(x), dim=(2, 3), keepdim=True) + m.bias
    return torch.sum(torch.logsumexp(x, dim=1, keepdim=True), dim=(2, 3)) * 10.0


@pattern(PLANE, up=up2)
def kb044_scale_mean(m, x):
    return (m.up(x) * 0.5).mean([2, 3], keepdim=True).mean([2, 3], keepdim=True)


@pattern(VOLUME, up=up3, softmax=lambda: nn.Softmax(dim=1), sigmoid=nn.Sigmoid)
def kb049_softmax_sigmoid(m, x):
    return m.sigmoid(m.softmax(m.up(x)))


@pattern(VOLUME, up=lambda: up(3), scale1=parameter, bias=lambda: parameter(8, 1, 1, 1), scale2=parameter)
def kb050_scale_pool_bias(m, x):
    return (F.avg_pool3d(m.up(x) * m.scale1, 2) + m.bias) * m.scale2


@pattern(VOLUME, up=lambda: up(3), bias=lambda: nn.Parameter(torch.full((1, 1, 1, 1), 0.3)))
def kb058_logsumexp_gate_clamp(m, x):
    x = torch.logsumexp(m.up(x), dim=1, keepdim=True)
    return (x * torch.sigmoid(x + 3) / 6 - m.bias).clamp(-1, 1)


@pattern(VOLUME, up=lambda: up(3), norm=lambda: nn.GroupNorm(4, 8), last=lambda: nn.Hardswish(inplace=True))
def kb060_silu_group_norm(m, x):
    x = m.up(x)
    return m.last(m.norm(x * torch.sigmoid(x)))


@pattern(VOLUME, up=lambda: up(3, stride=1, bias=False), relu=lambda: nn.ReLU(True), norm=lambda: nn.GroupNorm(2, 8))
def kb061_relu_group_norm(m, x):
    return m.norm(m.relu(m.up(x)))


@pattern(VOLUME, up=lambda: up(3), norm=lambda: nn.BatchNorm3d(8), pool=lambda: nn.AvgPool3d(kernel_size=2))
def kb072_batch_norm_pools(m, x):
    return m.pool(m.pool(m.norm(m.up(x))))


@pattern(VOLUME, up=up3, gain=lambda: parameter(8, 1, 1, 1), leaky=lambda: nn.LeakyReLU(0.2, inplace=True))
def kb074_leaky_relu_max_pool(m, x):
    return F.max_pool3d(m.leaky(m.leaky(m.up(x)) * m.gain), 2)


@pattern(VOLUME, up=lambda: up(3, 4, 8, 5, 1, 0), norm=lambda: nn.BatchNorm3d(8), pool=lambda: nn.AdaptiveAvgPool3d(1))
def kb077_batch_norm_global_pool(m, x):
    return m.pool(m.norm(m.up(x) * 2.0))


@pattern(VOLUME, up=lambda: up(3, 4, 8, 5, 2, 2), pools=lambda: nn.Sequential(nn.MaxPool3d(2), nn.MaxPool3d(3)))
def kb078_max_pools_sum(m, x):
    return torch.sum(m.pools(m.up(x)), dim=1, keepdim=True)


@pattern(VOLUME, up=up3, pool=lambda: nn.MaxPool3d(2, 2, 0), subtract=lambda: parameter(8))
def kb089_pool_softmax_silu_max(m, x):
    x = torch.softmax(m.pool(m.up(x)), dim=1) - m.subtract.view(1, -1, 1, 1, 1)
    return torch.max(torch.sigmoid(x) * x, dim=1)[0]


@pattern(PLANE, up=lambda: up(2, kernel_size=4, output_padding=1), bias=lambda: parameter(8, 1, 1))
def kb091_softmax_bias_sigmoid(m, x):
    return torch.sigmoid((F.softmax(m.up(x), dim=1) + m.bias) * 2.0)


@pattern(PLANE, up=lambda: up(2, kernel_size=4, padding=0))
def kb093_min_gelu(m, x):
    return F.gelu(torch.min(m.up(x) + 0.5, torch.tensor(0.0, device=x.device))) * 2.0


@pattern(VOLUME, up=lambda: up(3), pool=lambda: nn.MaxPool3d(2))
def kb096_max_pool_global_pool(m, x):
    return F.adaptive_avg_pool3d(m.pool(m.up(x) * 0.5), (1, 1, 1)).clamp_(min=0, max=1)


@pattern(VOLUME, weight=lambda: parameter(4, 8, 3, 3, 3), bias=lambda: parameter(8))
def kb100_clamp_divide(m, x):
    return torch.clamp(F.conv_transpose3d(x, m.weight, m.bias, stride=2, padding=1), min=-1.0) / 2.0
