"""The loader's inputs, and opening a model with them."""

from dataclasses import dataclass

import torch

import ditfuse

from .refusals import Refusal

ATTENTIONS = ("auto", "exact", "int8", "sage2", "sol", "sol-int8", "vsa", "vsa-int8")
PRECISIONS = ("auto", "f32", "bf16", "native", "int8", "fp8")
QKV_LAYOUTS = ("auto", "planar", "interleaved")

# The library's messages name the command line's flags.
_INPUTS = {
    "--attention": "attention",
    "--precision": "precision",
    "--vsa-sparsity": "vsa_sparsity",
    "--qkv-layout": "qkv_layout",
}


@dataclass(frozen=True)
class Settings:
    path: str
    attention: str = "auto"
    precision: str = "auto"
    lora_path: str | None = None
    lora_strength: float = 1.0
    vsa_sparsity: float = 0.0  # 0 leaves it to the file
    qkv_layout: str = "auto"

    def open(self, device: str) -> ditfuse.Transformer:
        has_lora = self.lora_path is not None and self.lora_strength != 0
        try:
            return ditfuse.Transformer(
                self.path,
                device=device,
                attention=None if self.attention == "auto" else self.attention,
                precision=self.precision,
                lora=(self.lora_path, self.lora_strength) if has_lora else None,
                vsa_sparsity=self.vsa_sparsity or None,
                qkv_layout=self.qkv_layout,
            )
        except ditfuse.InputError as error:
            hints = (f" On this node, {f} is {n}." for f, n in _INPUTS.items() if f in str(error))
            raise Refusal(f"{error}.{''.join(hints)}") from error


def device_name(device: torch.device) -> str:
    if device.type == "cpu":
        return "cpu"
    if device.type == "cuda" and not torch.version.hip:
        return f"cuda:{torch.cuda.current_device() if device.index is None else device.index}"
    raise Refusal(
        f"ComfyUI runs on {device}, but ditfuse runs only on NVIDIA's GPUs and on CPUs; "
        "use Load Diffusion Model"
    )
