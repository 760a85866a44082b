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
    "--lora-qkv-layout": "lora_qkv_layout",
    "--time-embedding": "time_embedding, which lists the files in models/loras",
}


def explained(error: ditfuse.InputError) -> str:
    hints = (f" On the loader, {f} is {n}." for f, n in _INPUTS.items() if f in str(error))
    return f"{error}.{''.join(hints)}"


@dataclass(frozen=True)
class Settings:
    path: str
    attention: str = "auto"
    precision: str = "auto"
    lora_path: str | None = None
    lora_strength: float = 1.0
    vsa_sparsity: float = 0.0  # 0 leaves it to the file
    qkv_layout: str = "auto"
    lora_qkv_layout: str = "auto"
    time_embedding_path: str | None = None

    def open(self, device: str) -> ditfuse.Transformer:
        lora: dict[str, object] = {}
        if self.lora_path is not None and self.lora_strength != 0:
            # Spelt as a flag, the layout stays after the file and is that file's alone. As
            # `lora_qkv_layout` it would reorder the LoRAs of ComfyUI's loaders too.
            lora = {
                "lora": (self.lora_path, self.lora_strength),
                "lora-qkv-layout": self.lora_qkv_layout,
            }
        try:
            return ditfuse.Transformer(
                self.path,
                device=device,
                attention=None if self.attention == "auto" else self.attention,
                precision=self.precision,
                vsa_sparsity=self.vsa_sparsity or None,
                qkv_layout=self.qkv_layout,
                time_embedding=self.time_embedding_path,
                **lora,
            )
        except ditfuse.InputError as error:
            raise Refusal(explained(error)) from error


def device_name(device: torch.device) -> str:
    if device.type == "cpu":
        return "cpu"
    if device.type == "cuda" and not torch.version.hip:
        return f"cuda:{torch.cuda.current_device() if device.index is None else device.index}"
    raise Refusal(
        f"ComfyUI runs on {device}, but ditfuse runs only on NVIDIA's GPUs and on CPUs; "
        "use Load Diffusion Model"
    )
