"""One tile of the video VAE at H3's widths, against diffusers in its fastest form."""

import tempfile
from pathlib import Path
from typing import Any

import probes
import torch
from diffusers.models.autoencoders.autoencoder_kl_minimax_h3 import AutoencoderKLMiniMaxH3
from forms import Workload
from harness import Bench
from race import compare_precisions, print_results, stage
from safetensors.torch import save_file

BLOCKS = 3  # of the decoder's 36
PIXEL_MEAN = torch.tensor([0.485, 0.456, 0.406])
PIXEL_STD = torch.tensor([0.229, 0.224, 0.225])


def make_model(folder: Path) -> Any:
    torch.manual_seed(0)
    model: Any = AutoencoderKLMiniMaxH3(decoder_num_layers=BLOCKS)
    model.eval().requires_grad_(False)
    # They start at zero, which would hide the blocks from the comparison.
    for block in model.decoder.transformer_blocks:
        block.scale1.fill_(1)
        block.scale2.fill_(1)
    model.save_pretrained(folder)
    return model


def decoding(model: Any, latents: torch.Tensor) -> Workload:
    return Workload(
        model,
        lambda model, z: model.decode(z).sample[0].permute(1, 2, 3, 0),
        (latents[None],),
        (*model._keep_in_fp32_modules, "rope"),
    )


def encoding(model: Any, image: torch.Tensor) -> Workload:
    """diffusers would load the encoder in float32 whatever is asked, but may have bfloat16 here."""
    pixels = ((image / 255 - PIXEL_MEAN) / PIXEL_STD).permute(3, 0, 1, 2).contiguous()
    return Workload(
        model,
        lambda model, x: model.encode(x).latent_dist.parameters[0],
        (pixels[None],),
        ("decoder",),
    )


def run(bench: Bench) -> None:
    lines = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = make_model(folder / "model")
        latents = torch.randn(24, 7, 16, 16)
        image = torch.randint(256, (1, 256, 256, 3), dtype=torch.uint8)
        save_file({"latents": latents, "frames": image}, folder / "in")
        for task, size, workload, probe in [
            ("decode", f"256x256x22, {BLOCKS} blocks", decoding(model, latents), probes.LINEAR),
            ("encode", "256x256x1", encoding(model, image), probes.CONVOLUTION_3D),
        ]:
            ours = stage(bench, f"{task}-video", folder)
            lines += compare_precisions(bench, f"{task} {size}", workload, probe, ours)
    print_results(lines)
