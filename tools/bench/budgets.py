"""Times Wan 2.1's decode, with random weights, within a budget of memory and as one rank's share."""

import argparse
import time
from typing import Any

import torch
from diffusers import AutoencoderKLWan
from torch import distributed
from torch.testing._internal.distributed.fake_pg import FakeStore

import upfuse


def measure(vae: Any, z: torch.Tensor, title: str, **options: Any) -> torch.Tensor:
    upfuse.accelerate(vae, cpu_reference=True, **options).decode(z)
    if z.is_cuda:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    # This fills the allocator's cache again.
    vae.decode(z).sample.flatten()[-1].item()
    start = time.perf_counter()
    result = vae.decode(z).sample
    result.flatten()[-1].item()
    seconds, peak = time.perf_counter() - start, torch.cuda.max_memory_reserved() - before - result.nbytes
    print(f"{result.shape[2]} frames, {title}: {seconds:.2f} s" + f", {peak / 1e9:.2f} GB" * z.is_cuda)
    return result.cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[81, 321])
    parser.add_argument("--size", type=int, nargs=2, default=[720, 1280])
    parser.add_argument("--memory", type=float, default=4e9)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--base-dim", type=int, default=96)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    vae = AutoencoderKLWan(base_dim=options.base_dim).eval().to(options.device, torch.bfloat16)
    # Its collectives do nothing.
    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=options.ranks)
    for frames in options.frames:
        torch.cuda.empty_cache()  # Else the latent would keep a large segment, whose use would not show.
        z = torch.randn(1, 16, (frames + 3) // 4, *(side // 8 for side in options.size)).to(vae.device, vae.dtype)
        whole = measure(vae, z, "no budget")
        within = measure(vae, z, f"memory={options.memory:g}", memory=options.memory)
        print(f"  they differ by at most {(within - whole).abs().max():.3g}")
        measure(vae, z, f"the first of {options.ranks} ranks, alone", group=distributed.group.WORLD)


if __name__ == "__main__":
    with torch.no_grad():
        main()
