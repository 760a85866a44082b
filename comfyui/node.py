"""The loader node."""

import os
from typing import Any

import folder_paths
from comfy_api.latest import ComfyExtension, io

from .patcher import load_model
from .translation.files import choose, find_models
from .translation.settings import ATTENTIONS, PRECISIONS, QKV_LAYOUTS, Settings

NO_FILE = "none"


def _models() -> dict[str, str]:
    """ComfyUI's own list has no GGUF or shard index, and adding them would change every loader."""
    kinds = [
        k for k in ("diffusion_models", "unet_gguf") if k in folder_paths.folder_names_and_paths
    ]
    return find_models(folder for kind in kinds for folder in folder_paths.get_folder_paths(kind))


def _loras() -> dict[str, str]:
    return find_models(folder_paths.get_folder_paths("loras"))


def _in_loras(name: str) -> str | None:
    return None if name == NO_FILE else choose(_loras(), name, "loras")


class Loader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> Any:
        loras = [NO_FILE, *sorted(_loras())]
        return io.Schema(
            node_id="DitfuseLoader",
            display_name="Load MiniMax H3 (ditfuse)",
            category="model/loaders",
            description="Takes the place of Load Diffusion Model. The model runs on ditfuse, "
            "and the rest of the workflow stays as it is.",
            inputs=[
                io.Combo.Input("unet_name", options=sorted(_models())),
                io.Combo.Input(
                    "attention",
                    options=list(ATTENTIONS),
                    tooltip="auto is exact attention, or VSA for a FastH3 that is trained with it. "
                    "int8, sage2 and sol approximate, and change the clip.",
                ),
                io.Combo.Input(
                    "precision",
                    options=list(PRECISIONS),
                    tooltip="auto runs the weights as they are stored. int8 and fp8 requantise "
                    "them, and change the clip.",
                ),
                io.Combo.Input(
                    "lora_name",
                    options=loras,
                    optional=True,
                    advanced=True,
                    tooltip="For an adapter that is refused in Load LoRA: FastH3's, larryvrh's "
                    "Turbo, a LoKr, or one with diffusers' names. ditfuse reads this file itself.",
                ),
                io.Float.Input(
                    "lora_strength",
                    default=1.0,
                    min=-100.0,
                    max=100.0,
                    step=0.01,
                    optional=True,
                    advanced=True,
                ),
                io.Float.Input(
                    "vsa_sparsity",
                    default=0.0,
                    min=0.0,
                    max=0.99,
                    step=0.01,
                    optional=True,
                    advanced=True,
                    tooltip="0 takes it from the file's name. FastH3 v1 has 0.9, and V2 has 0.8.",
                ),
                io.Combo.Input(
                    "qkv_layout",
                    options=list(QKV_LAYOUTS),
                    optional=True,
                    advanced=True,
                    tooltip="The order of qkv_proj's rows, for a file that leaves it in doubt.",
                ),
                io.Combo.Input(
                    "lora_qkv_layout",
                    options=list(QKV_LAYOUTS),
                    optional=True,
                    advanced=True,
                    tooltip="For a lora_name from DiffSynth: planar if it was trained on a "
                    "Comfy-Org file, and interleaved if on the official model.",
                ),
                io.Combo.Input(
                    "time_embedding",
                    options=loras,
                    optional=True,
                    advanced=True,
                    tooltip="For larryvrh's Turbo on a pruned model: its "
                    "h3_silu_temb_grid.safetensors, put in models/loras.",
                ),
            ],
            outputs=[io.Model.Output()],
        )

    @classmethod
    def fingerprint_inputs(
        cls, unet_name: str = "", lora_name: str = NO_FILE, time_embedding: str = NO_FILE, **_: Any
    ) -> str:
        """The files stay mapped, so one that is replaced must be opened again."""
        paths = _models().get(unet_name), *map(_loras().get, (lora_name, time_embedding))
        return str(
            [(s.st_ino, s.st_size, s.st_mtime_ns) for s in map(os.stat, filter(None, paths))]
        )

    @classmethod
    def execute(
        cls, unet_name: str, lora_name: str = NO_FILE, time_embedding: str = NO_FILE, **others: Any
    ) -> Any:
        settings = Settings(
            choose(_models(), unet_name, "diffusion_models"),
            lora_path=_in_loras(lora_name),
            time_embedding_path=_in_loras(time_embedding),
            **others,
        )
        return io.NodeOutput(load_model(settings))


class Extension(ComfyExtension):
    async def get_node_list(self) -> list[type[Loader]]:
        return [Loader]
