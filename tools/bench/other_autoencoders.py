"""More of diffusers' autoencoders, and encoders, for `library.py --models other_autoencoders`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import library_models
from library_models import Called, decoder
from torch import nn


def encoder_of(name: str) -> nn.Module:
    vae = cast(Any, library_models.MODELS[name][0]()).model
    return Called(vae, lambda vae, x: vae.encode(x).latent_dist.mean)


MODELS: dict[str, tuple[Callable[[], nn.Module], list[int]]] = {
    "hunyuan": (lambda: decoder("AutoencoderKLHunyuanVideo"), [1, 16, 4, 32, 32]),
    "mochi": (lambda: decoder("AutoencoderKLMochi"), [1, 12, 4, 30, 53]),
    "cogvideox": (lambda: decoder("AutoencoderKLCogVideoX"), [1, 16, 5, 60, 90]),
    "wan21_encoder": (lambda: encoder_of("wan21"), [1, 3, 13, 480, 832]),
    "ltx_encoder": (lambda: encoder_of("ltx"), [1, 3, 49, 512, 704]),
    "flux_encoder": (lambda: encoder_of("flux"), [1, 3, 1024, 1024]),
}


def dtype_of(_: str) -> str:
    return "bfloat16"
