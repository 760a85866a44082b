"""ComfyUI's two model classes for H3, with an engine in place of their weights."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import comfy.ldm.minimax.model
import comfy.model_base
import comfy.model_management
import comfy.supported_models
import torch
from comfy_execution.utils import get_executing_context

import ditfuse

from .translation import call, refusals
from .translation.dropped_keys import DroppedKeys
from .translation.engine import Engine

_ROWS = "ditfuse_rows"

dropped_keys = DroppedKeys(get_executing_context)


class Dit(comfy.ldm.minimax.model.MiniMaxH3Model):
    """The inherited `forward` runs other nodes' wrappers and converts the audio's clock."""

    dtype = torch.float32  # with any other, ComfyUI would round the inputs
    patch_size = (1, 2, 2)
    sigma_shift_video = 12.0
    sigma_shift_audio = 3.0

    def __init__(self, engine: Engine) -> None:
        torch.nn.Module.__init__(self)
        self.engine = engine
        self._submodules = {layer.partition(".")[0] for layer in engine.description.layers}

    def __getattr__(self, name: str) -> Any:
        """The bypass LoRA loaders would take an AttributeError as a layer to leave out."""
        if name in self.__dict__.get("_submodules", ()):
            raise refusals.submodule(name)
        return super().__getattr__(name)

    def preprocess_text_embeds(self, text: torch.Tensor) -> torch.Tensor:
        return text

    def _forward(
        self,
        x: Sequence[torch.Tensor],
        timestep: torch.Tensor,
        context: torch.Tensor,
        transformer_options: Mapping[str, Any] | None = None,
        minimax_payload: Mapping[str, Any] | None = None,
        denoise_mask: torch.Tensor | None = None,
        audio_denoise_mask: torch.Tensor | None = None,
        **others: Any,
    ) -> list[torch.Tensor]:
        options, management = transformer_options or {}, comfy.model_management
        refusals.check_call(options, others)
        shifts = self.sigma_shift_video, self.sigma_shift_audio
        step = call.read_step(x, timestep, options, shifts)
        inputs = call.read_inputs(
            step, context, minimax_payload or {}, denoise_mask, audio_denoise_mask
        )
        try:
            velocities = self.engine.evaluate(
                inputs,
                step,
                make_room=management.soft_empty_cache,
                progress=lambda _: not management.processing_interrupted(),
            )
        except ditfuse.Cancelled:
            management.throw_exception_if_processing_interrupted()
            raise
        return call.results(velocities, x)


class DitfuseH3(comfy.model_base.MiniMaxH3):
    """Every clone of a patcher shares this, and so the engine. ComfyUI logs its name."""

    def __init__(self, engine: Engine) -> None:
        config = comfy.supported_models.MiniMaxH3(
            {"image_model": "minimax_h3", "disable_unet_model_creation": True}
        )
        config.set_inference_dtype(torch.float32, None)
        super().__init__(config)
        self.engine = engine
        self.diffusion_model = Dit(engine)

    def state_dict(self, *args: Any, **options: Any) -> Any:
        """LoRA loaders match a file's keys against this, just before they clone the patcher."""
        dropped_keys.listen()
        tensors = super().state_dict(*args, **options)
        for layer, shape in self.engine.description.layers.items():
            tensors[f"diffusion_model.{layer}.weight"] = torch.empty(shape, device="meta")
        return tensors

    def extra_conds_shapes(self, **conditioning: Any) -> dict[str, list[int]]:
        return {_ROWS: [call.conditioning_rows(conditioning)]}

    def memory_required(
        self,
        input_shape: Sequence[int],
        cond_shapes: Mapping[str, Sequence[Sequence[int]]] | None = None,
    ) -> int:
        """The batch does not count, as prompts are evaluated one at a time."""
        prefix = max((shape[0] for shape in (cond_shapes or {}).get(_ROWS, ())), default=0)
        return self.engine.bytes_needed(prefix + math.prod(input_shape[1:]) // call.ROW_VALUES)
