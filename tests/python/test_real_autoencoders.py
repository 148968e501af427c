"""upfuse.accelerate on diffusers' autoencoders, mostly small, with random weights. `tools/test.sh models` runs them."""

import copy
import functools
import subprocess
import sys

import numpy
import pytest
import torch
from PIL import Image, ImageDraw
from support import ROOT, assert_agree
from torch.utils._pytree import tree_leaves

import upfuse

pytestmark = pytest.mark.models

WAN = {"base_dim": 4, "z_dim": 4, "num_res_blocks": 1}
WAN22 = {"decoder_base_dim": 4, "is_residual": True, "in_channels": 12, "out_channels": 12, "patch_size": 2}
LTX = {
    **dict.fromkeys(("block_out_channels", "decoder_block_out_channels"), (8,) * 4),
    **dict.fromkeys(("layers_per_block", "decoder_layers_per_block"), (1,) * 5),
}
FLUX = {
    "down_block_types": ("DownEncoderBlock2D",) * 3,
    "up_block_types": ("UpDecoderBlock2D",) * 3,
    **dict.fromkeys(("use_quant_conv", "use_post_quant_conv"), False),
}
HUNYUAN = {"block_out_channels": (4, 8, 8), "layers_per_block": 1, "spatial_compression_ratio": 4}
SANA = {
    **dict.fromkeys(("encoder_block_types", "decoder_block_types"), ("ResBlock", "EfficientViTBlock")),
    **dict.fromkeys(("encoder_block_out_channels", "decoder_block_out_channels"), (8, 16)),
    **dict.fromkeys(("encoder_layers_per_block", "decoder_layers_per_block"), (1, 1)),
    **dict.fromkeys(("encoder_qkv_multiscales", "decoder_qkv_multiscales"), ((), (5,))),
    **{"attention_head_dim": 2, "upsample_block_type": "interpolate", "downsample_block_type": "Conv"},
}
COGVIDEOX = {"block_out_channels": (4, 4, 8, 8), "latent_channels": 4, "layers_per_block": 1, "norm_num_groups": 2}
MOCHI = {
    **dict.fromkeys(("encoder_block_out_channels", "decoder_block_out_channels"), (32,) * 4),
    **{"latent_channels": 4, "layers_per_block": (1,) * 5, "add_attention_block": (False,) * 5},
}
FIRST_HUNYUAN = {"block_out_channels": (4, 4, 8, 8), "latent_channels": 4, "layers_per_block": 1, "norm_num_groups": 2}
# The class and its settings, the frames of a latent, and the regions of a decoder at one size.
AUTOENCODERS = {
    "wan21": ("AutoencoderKLWan", WAN, [3], 6),
    "wan22": ("AutoencoderKLWan", {**WAN, **WAN22, "scale_factor_spatial": 16}, [3], 6),
    "qwen_image": ("AutoencoderKLQwenImage", WAN, [1], 2),
    "ltx": ("AutoencoderKLLTXVideo", {**LTX, "latent_channels": 4, "patch_size": 2}, [2], 1),
    "hunyuan15": ("AutoencoderKLHunyuanVideo15", {**HUNYUAN, "latent_channels": 4}, [3], 2),
    "sana": ("AutoencoderDC", {**SANA, "latent_channels": 4}, [], 2),
    "flux": ("AutoencoderKL", {**FLUX, "block_out_channels": (8, 8, 16), "norm_num_groups": 4}, [], 2),
}


def with_twin(name, device):
    import diffusers

    kind, settings, *_ = AUTOENCODERS[name]
    twin = getattr(diffusers, kind)(**settings).eval().to(device)
    return upfuse.accelerate(copy.deepcopy(twin), cpu_reference=True), twin


def latent_of(vae, picture):
    (result,) = vae.encode(picture, return_dict=False)
    return result if isinstance(result, torch.Tensor) else result.mean


@pytest.fixture(autouse=True)
def without_tf32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.mark.filterwarnings("error:upfuse")
@pytest.mark.parametrize("name", AUTOENCODERS)
def test_other_sizes_compile_once_more(name, device, regions):
    (vae, twin), (*_, frames, count) = with_twin(name, device), AUTOENCODERS[name]
    longer = [size + (size > 1) for size in frames]
    shapes = [(*frames, 2, 3), (*longer, 2, 3), (*frames, 3, 2), (*longer, 2, 2)]
    pictures = []
    for shape, compiles in zip(shapes, (1, 1, 2, 2), strict=True):
        z = torch.randn(1, 4, *shape, device=device)
        pictures.append(twin.decode(z).sample)
        assert_agree(vae.decode(z).sample, pictures[-1])
        assert len(regions()) == compiles * count
    counts = []
    for picture in pictures:
        assert_agree(latent_of(vae, picture), latent_of(twin, picture))
        counts.append(len(regions()) - 2 * count)
    assert counts == [counts[0] * compiles for compiles in (1, 1, 2, 2)]
    assert upfuse.explain(vae.decode, [z]).share > 0.99
    assert upfuse.explain(vae.encode, [pictures[0]]).share > 0.99


@pytest.mark.filterwarnings("error:upfuse")
@pytest.mark.parametrize("name", ["wan21", "flux"])
def test_tiles(name, device, regions):
    (vae, twin), (*_, frames, count) = with_twin(name, device), AUTOENCODERS[name]
    for each in (vae, twin):
        if name == "flux":
            each.tile_latent_min_size, each.tile_sample_min_size = 4, 16
        each.enable_tiling(*([32, 32, 24, 24] if frames else []))
    z = torch.randn(1, 4, *frames, 5, 6, device=device)
    assert_agree(vae.decode(z).sample, twin.decode(z).sample)
    assert len(regions()) == 2 * count


@pytest.mark.filterwarnings("error:upfuse")
@pytest.mark.parametrize("name", ["wan21", "wan22"])
def test_caches_are_closed_state_unless_other_code_can_change_them(name, device, caplog):
    (vae, twin), z = with_twin(name, device), torch.randn(1, 4, 4, 2, 3, device=device)

    def states_in(call):
        caplog.clear()
        with caplog.at_level("INFO", "upfuse"):
            assert_agree(call(vae), call(twin))
        specs = [record.args[0] for record in caplog.records if record.msg.startswith("upfuse takes")]
        return sum(len(upfuse.Spec.from_string(spec).state()) for spec in specs if "closed_state: true" in spec)

    assert states_in(lambda each: each.decode(z).sample) >= 20
    assert states_in(lambda each: each.decode(z.mT.contiguous()).sample) >= 20
    for change in ("hook", "loop", "wrapped loop"):
        vae, twin = with_twin(name, device)
        if change == "hook":
            vae.decoder.register_forward_pre_hook(lambda *_: None)
        else:
            disguise = functools.wraps(vae._decode) if change == "wrapped loop" else lambda loop: loop
            vae._decode = disguise(lambda z, own=vae._decode: own(z))
        assert states_in(lambda each: each.decode(z).sample) == 0


@pytest.mark.filterwarnings("error:upfuse")
@pytest.mark.parametrize(
    ("kind", "settings", "frames", "count"),
    [
        ("AutoencoderKLCogVideoX", COGVIDEOX, 7, 3),
        ("AutoencoderKLMochi", MOCHI, 4, 1),
        # PyTorch keeps an attention with so few channels.
        ("AutoencoderKLHunyuanVideo", FIRST_HUNYUAN, 3, 2),
    ],
)
def test_no_norm_or_cache_ends_a_region_of_other_video_decoders(kind, settings, frames, count, device, regions):
    import diffusers

    twin, z = getattr(diffusers, kind)(**settings).eval().to(device), torch.randn(1, 4, frames, 2, 3, device=device)
    vae = upfuse.accelerate(copy.deepcopy(twin), cpu_reference=True)
    picture = twin.decode(z).sample
    ours = vae.decode(z).sample
    assert_agree(ours, picture)
    assert ours.stride() == picture.stride()
    assert sum(ops.count("conv3d") > 1 for ops in regions()) == count
    assert_agree(latent_of(vae, picture), latent_of(twin, picture))


def test_caches_that_a_caller_sees_keep_their_strides_and_share_no_memory(device):
    from diffusers import AutoencoderKLCogVideoX

    twin, z = AutoencoderKLCogVideoX(**COGVIDEOX).eval().to(device), torch.randn(1, 4, 2, 2, 3, device=device)
    vae = upfuse.accelerate(copy.deepcopy(twin), cpu_reference=True)
    vae.decode(z)
    ours, theirs = (tree_leaves(each.decoder(z)) for each in (vae, twin))
    assert_agree(ours, theirs)
    assert [x.stride() for x in ours] == [x.stride() for x in theirs]
    assert len({x.data_ptr() for x in ours}) == len(ours)


def test_in_a_pipeline_of_diffusers(device, regions):
    from diffusers import DDIMScheduler, LDMPipeline, UNet2DModel, VQModel

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = UNet2DModel(4, 3, 3, block_out_channels=[8], norm_num_groups=4, layers_per_block=1, **blocks)
    vqvae = VQModel(block_out_channels=(8,), norm_num_groups=4)
    pipeline = LDMPipeline(vqvae.eval(), unet.eval(), DDIMScheduler()).to(device)

    def picture():
        return torch.as_tensor(pipeline(generator=torch.manual_seed(0), num_inference_steps=2, output_type="np")[0])

    expected = picture()
    upfuse.accelerate(pipeline.vqvae, cpu_reference=True)
    assert_agree(picture(), expected)
    assert len(regions()) == 2


def test_a_decoder_without_attention_imports_whole(device):
    (_, vae), z = with_twin("ltx", device), torch.randn(1, 4, 3, 2, 3, device=device)
    imported = upfuse.from_torch(vae.decoder, [z[:, :, :2].clone()], dynamic_shapes=[{2: torch.export.Dim.DYNAMIC}])
    assert_agree(imported.compile(device=device)(z), vae.decoder(z))


@pytest.mark.parametrize("is_causal", [False, True])
def test_ltx_streams_by_frames(is_causal, device):
    from diffusers import AutoencoderKLLTXVideo

    decoder = AutoencoderKLLTXVideo(**AUTOENCODERS["ltx"][1], decoder_causal=is_causal).decoder.eval().to(device)
    z = torch.randn(1, 4, 24, 2, 1, device=device)
    imported = upfuse.from_torch(decoder, [z[:, :, :2].clone()], dynamic_shapes=[{2: torch.export.Dim.DYNAMIC}])
    stream = upfuse.Streamer(imported, *imported.spec.dims, chunk=2, least_saving=0, device=device).open()
    parts = [stream.push(chunk) for chunk in z.split(2, 2)]
    assert parts[-1].shape[2] == 16
    assert_agree(torch.cat([*parts, stream.finish()], 2), decoder(z))


def test_qwen_images_decoder_runs_in_tiles_without_seams(device):
    (_, vae), z = with_twin("qwen_image", device), torch.randn(1, 4, 1, 2, 40, device=device)
    sizes = dict.fromkeys([3, 4], torch.export.Dim.DYNAMIC)
    imported = upfuse.from_torch(vae.decoder, [z[..., :3].clone()], dynamic_shapes=[sizes])
    tiler = upfuse.Tiler(imported, dict.fromkeys(imported.spec.dims, 8), device=device)
    assert list(tiler.window(imported.spec.dims_of([z.shape])).values()) == [2, 34]
    assert_agree(tiler(z), vae.decoder(z))


def test_group_norms_up_to_a_decoders_end_allow_no_tiles(device):
    (_, vae), sizes = with_twin("flux", device), dict.fromkeys([2, 3], torch.export.Dim.DYNAMIC)
    imported = upfuse.from_torch(vae.decoder, [torch.randn(1, 4, 3, 2, device=device)], dynamic_shapes=[sizes])
    with pytest.raises(upfuse.Error, match=r"group_norm '.*' reads that whole axis"):
        upfuse.Tiler(imported, dict.fromkeys(imported.spec.dims, 8), device=device)


@pytest.mark.parametrize(("name", "shape"), [("flux", (1, 4, 3, 2)), ("qwen_image", (1, 4, 1, 3, 2))])
def test_a_decoder_with_attention_imports_whole(name, shape, device):
    (_, vae), z = with_twin(name, device), torch.randn(shape, device=device)
    imported = upfuse.from_torch(vae.decoder, [z])
    assert_agree(imported.compile(device=device)(z), vae.decoder(z))


def test_16_bits_err_no_more_than_in_eager_mode(device):
    vae, twin = with_twin("wan21", device)
    z = torch.randn(1, 4, 3, 2, 3, device=device)
    exact = twin.decode(z).sample
    ours, theirs = (each.bfloat16().decode(z.bfloat16()).sample - exact for each in (vae, twin))
    assert ours.norm() <= 1.5 * theirs.norm()


def picture_on(device):
    side = 512 if device == "cuda" else 32
    picture = Image.merge("RGB", [Image.linear_gradient("L").rotate(turn) for turn in (0, 90, 180)])
    ImageDraw.Draw(picture).ellipse((64, 64, 192, 192), "orange")
    return torch.tensor(numpy.array(picture.resize((side, side))), device=device).permute(2, 0, 1)[None] / 127.5 - 1


@pytest.mark.parametrize(("dtype", "most_decibels"), [(torch.bfloat16, 0), (torch.float32, 3)])
def test_a_decoder_that_overflows_float16_errs_as_in_eager_mode(dtype, most_decibels, device):
    from diffusers import AutoencoderKL

    twin = AutoencoderKL.from_pretrained("stabilityai/sdxl-vae").to(device)
    z = latent_of(twin, picture_on(device)).to(dtype)
    exact = twin.decode(z.float()).sample
    vae = upfuse.accelerate(copy.deepcopy(twin.to(dtype)), cpu_reference=True)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        ours, theirs = ((each.decode(z).sample - exact).norm() / exact.norm() for each in (vae, twin))
    # A CPU has no TF32.
    assert ours <= max(theirs * 10 ** (most_decibels / 20), 1e-5)


def test_real_weights_give_a_picture_back(device, regions):
    from diffusers import AutoencoderKL

    x = picture_on(device)
    twin = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse").to(device)
    vae = upfuse.accelerate(copy.deepcopy(twin), cpu_reference=True)
    ours, theirs = (each.decode(latent_of(each, x)).sample for each in (vae, twin))
    assert_agree(ours, theirs)
    assert torch.cosine_similarity(ours.flatten(), x.flatten(), 0) > 0.8
    assert sum(ops.count("conv2d") for ops in regions()) == 62


def test_the_example_decodes_a_video(device, tmp_path):
    from diffusers import AutoencoderKLWan

    vae = AutoencoderKLWan(**WAN, latents_mean=[0.5] * 4, latents_std=[2.0] * 4).eval()
    vae.save_pretrained(tmp_path / "vae")
    torch.save(latent := torch.randn(1, 4, 2, 2, 3), tmp_path / "latent.pt")
    words = [sys.executable, ROOT / "tools/examples/decode_video.py", tmp_path / "latent.pt", tmp_path / "video.png"]
    subprocess.check_call([*words, "--model", tmp_path, "--device", device])
    video = Image.open(tmp_path / "video.png")
    assert video.n_frames == 5
    video.seek(4)
    expected = (vae.decode(latent * 2 + 0.5).sample[0, :, 4].permute(1, 2, 0) + 1) * 127.5
    assert abs(numpy.asarray(video) - expected.numpy()).mean() < 3


def test_the_example_streams_a_video(device, tmp_path):
    from diffusers import AutoencoderKLLTXVideo

    vae = AutoencoderKLLTXVideo(**AUTOENCODERS["ltx"][1], decoder_causal=True).eval()
    vae.save_pretrained(tmp_path / "vae")
    torch.save(latent := torch.randn(1, 4, 5, 2, 3), tmp_path / "latent.pt")
    words = [sys.executable, ROOT / "tools/examples/stream_video.py", tmp_path / "latent.pt", tmp_path / "frames"]
    subprocess.check_call([*words, "--model", tmp_path, "--device", device])
    frames = numpy.stack([Image.open(path) for path in sorted((tmp_path / "frames").iterdir())])
    expected = (vae.decode(latent).sample[0].clamp(-1, 1).permute(1, 2, 3, 0) + 1) * 127.5
    assert frames.shape == expected.shape
    assert abs(frames - expected.numpy()).mean() < 3
