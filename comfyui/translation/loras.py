"""ComfyUI's weight patches as ditfuse's adapters."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

import ditfuse

from .refusals import Refusal

_PREFIX = "diffusion_model."
_NODE = "LoraLoader or LoraLoaderModelOnly"
_CURE = (
    "remove that node, and choose the file as lora_name on Load MiniMax H3 (ditfuse), which "
    "reads more kinds and spellings"
)
_TEXT_ENCODER = ("lora_te", "text_encoder")  # which LoraLoaderModelOnly leaves out on purpose


@dataclass(frozen=True)
class Loras:
    """Equal only if the adapters are."""

    identity: tuple[object, ...] = ()
    adapters: Sequence[ditfuse.Adapter] = field(default=(), compare=False)
    # Kept alive, so that no other tensor gets one of the ids in `identity`.
    sources: Sequence[torch.Tensor] = field(default=(), compare=False)


def check_dropped(keys: Sequence[str]) -> None:
    if lost := [key for key in keys if not key.startswith(_TEXT_ENCODER)]:
        raise Refusal(
            f"{_NODE} would leave out {len(lost)} of this LoRA's tensors, such as {lost[0]}, as "
            f"ComfyUI matches them to no layer; {_CURE}"
        )


def _factors(key: str, patch: Any, strength_model: float, *offset_and_function: object) -> Any:
    """B, A and alpha of a plain LoRA."""
    if strength_model != 1 or isinstance(patch, list):  # a list is another model's weight
        raise Refusal(f"a ModelMerge node, or one like it, changes {key}; remove that node")
    if any(part is not None for part in offset_and_function):
        raise Refusal(f"{_NODE} patches {key} with an offset or a function; {_CURE}")
    # By its exact class, as a subclass may compute anything.
    if type(patch).__name__ != "LoRAAdapter":
        kind = patch[0] if isinstance(patch, tuple) and isinstance(patch[0], str) else None
        raise Refusal(
            f"{_NODE} patches {key} with a {kind or type(patch).__name__}, and not a plain LoRA; "
            f"{_CURE}"
        )
    up, down, alpha, *extras = patch.weights
    for name, extra in zip(("mid", "dora_scale", "reshape"), extras, strict=True):
        if extra is not None:
            raise Refusal(
                f"{_NODE} patches {key} with a LoRA that has a {name}, which ditfuse does not "
                "apply; remove that node, or load the model with Load Diffusion Model"
            )
    return up, down, alpha


def _layer(key: str) -> str:
    return key.removeprefix(_PREFIX).removesuffix(".weight")


def check_new(patches: Mapping[Any, Any], strength_model: float, layers: Collection[str]) -> None:
    """For the arguments of `add_patches`, which drops keys that the model lacks."""
    if not patches:
        raise Refusal(f"{_NODE} matches nothing in this LoRA to the model; {_CURE}")
    for target, patch in patches.items():
        key, *offset_and_function = (target,) if isinstance(target, str) else target
        if key.startswith(_PREFIX):  # LoraLoader sends the text encoder's too
            _factors(key, patch, strength_model, *offset_and_function)
            if _layer(key) not in layers:
                raise Refusal(f"{_NODE} patches {key}, which this model lacks; remove that node")


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().cpu()
    return tensor if tensor.dtype in (torch.float16, torch.bfloat16) else tensor.float()


def read(patches: Mapping[str, Sequence[Sequence[Any]]], version: object) -> Loras:
    """`patches` is a patcher's, and `version` its `patches_uuid`, which some nodes leave as it is.

    ComfyUI forgets which file a patch came from. So the nth patch of every layer goes into the nth
    adapter, with its strength in its alpha.
    """
    adapters: list[dict[str, Any]] = []
    identity: list[object] = []
    sources = []
    for key, stack in patches.items():
        for depth, (strength, *patch) in enumerate(stack):
            up, down, alpha = _factors(key, *patch)
            alpha = strength * (down.shape[0] if alpha is None else alpha)
            if depth == len(adapters):
                adapters.append({})
            stem = key.removesuffix(".weight")
            adapters[depth][f"{stem}.lora_B.weight"] = _on_host(up)
            adapters[depth][f"{stem}.lora_A.weight"] = _on_host(down)
            adapters[depth][f"{stem}.alpha"] = float(alpha)
            identity.append((key, alpha, id(up), id(down), version))
            sources += [up, down]
    return Loras(tuple(identity), [ditfuse.Adapter(tensors) for tensors in adapters], sources)
