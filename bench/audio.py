"""The audio VAE at H3's widths, in stereo, against diffusers in its fastest form."""

import tempfile
from pathlib import Path
from typing import Any

import probes
import torch
from diffusers import AutoencoderKLMiniMaxH3Audio
from forms import Workload
from harness import Bench
from race import compare_precisions, print_results, stage
from safetensors.torch import save_file

LATENTS = 207  # of a clip of 124 frames


def make_model(folder: Path) -> AutoencoderKLMiniMaxH3Audio:
    """Saves a model with weight norm, which ditfuse is timed on; diffusers gets it folded."""
    torch.manual_seed(0)
    model = AutoencoderKLMiniMaxH3Audio(latents_mean=[0.0] * 32, latents_std=[1.0] * 32)
    model.eval().requires_grad_(False)
    # As they start, the upsamplers shrink the signal until only biases are left to compare.
    for (upsampler,) in model.decoder.ups:
        upsampler.weight_g.fill_(1.2)
    model.decoder.conv_post.weight_g.fill_(0.2)
    model.save_pretrained(folder)
    for module in model.modules():
        if hasattr(module, "weight_g"):
            torch.nn.utils.remove_weight_norm(module)
    return model


def workloads(model: Any, latents: torch.Tensor, waveform: torch.Tensor) -> dict[str, Workload]:
    """diffusers would load this model in float32 whatever is asked, but may have bfloat16 here."""
    mono = waveform[:, None]
    return {
        "decode": Workload(model, lambda model, z: model.decode(z).sample[:, 0], (latents,)),
        "encode": Workload(model, lambda model, x: model.encode(x).latent_dist.mode(), (mono,)),
    }


def run(bench: Bench) -> None:
    lines = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = make_model(folder / "model")
        latents, waveform = torch.randn(2, 32, LATENTS), 0.3 * torch.randn(2, 800 * LATENTS)
        save_file({"latents": latents, "waveform": waveform}, folder / "in")
        for task, workload in workloads(model, latents, waveform).items():
            title, ours = f"{task} {LATENTS} latents", stage(bench, f"{task}-audio", folder)
            lines += compare_precisions(
                bench, title, workload, probes.CONVOLUTION_1D, ours, always_f32=True
            )
    print_results(lines)
