"""The arguments and results of the model's `_forward`, in ditfuse's shapes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

import ditfuse

from .inputs import Floats, Inputs
from .refusals import Refusal, check_known, mismatched

ROW_VALUES = 96  # of a video's row: 24 channels of 2 x 2 cells

_MOST_STEPS = 1000
_ROUNDING = 1e-6  # of a sigma, on its way here as a float32 timestep
_LATENTS = ("latent", "audio_latent")
_KEYFRAME = ("resolved_frame_index", *_LATENTS)
_REFERENCE = ("kind", "latent_t", "latent_h", "latent_w", "ref_audio_t", *_LATENTS)
_STRENGTHS = ("visual_cond_noise_aug", "audio_cond_noise_aug")
_LISTS = ("cond_video_latents", "cond_audio_latents")  # of every condition's _LATENTS
_DERIVED = ("audio_scale", "layout", *_LISTS)
_PAYLOAD = ("text_token_tags", "seed", "keyframes", "refs", *_STRENGTHS, *_DERIVED)
_REFERENCE_KINDS: Mapping[str, Literal["image", "clip"]] = {
    "image": "image",
    "video": "clip",
    "video_audio": "clip",
    "audio": "clip",
}


@dataclass(frozen=True, eq=False)
class Step:
    """What changes from one evaluation to the next."""

    video: Floats
    audio: Floats
    video_sigma: float
    audio_sigma: float
    index: int
    count: int


def _only_item(tensor: torch.Tensor) -> Floats:
    if len(tensor) != 1:
        raise Refusal(f"MiniMax H3 takes a batch of 1, and this one has {len(tensor)}")
    item: Floats = tensor[0].detach().to("cpu", torch.float32).numpy()
    return item


def _audio(tensor: torch.Tensor) -> Floats:
    return _only_item(tensor).swapaxes(0, 1)


def _to_even_sides(array: Floats, mode: Literal["wrap", "edge"]) -> Floats:
    *others, height, width = array.shape
    return np.pad(array, [(0, 0)] * len(others) + [(0, height % 2), (0, width % 2)], mode)


def _place(sigma: float, schedule: torch.Tensor | None) -> tuple[int, int]:
    """The step whose span holds `sigma`. Without a schedule it is the first, which is dense."""
    ends = [] if schedule is None else schedule.tolist()[1:]
    if not ends:
        return 0, 1
    passed = sum(end >= sigma * (1 - _ROUNDING) for end in ends)
    count = min(len(ends), _MOST_STEPS)
    return min(passed * count // len(ends), count - 1), count


def read_step(
    x: Sequence[torch.Tensor],
    timestep: torch.Tensor,
    options: Mapping[str, Any],
    shifts: tuple[float, float],
) -> Step:
    """`shifts` are the model's own, for video and audio, which `options` may override."""
    if isinstance(x, torch.Tensor) or len(x) != 2 or (x[0].ndim, x[1].ndim) != (5, 4):
        raise Refusal("the latent is not MiniMax H3's, which has both video and audio")
    video, audio = _to_even_sides(_only_item(x[0]), "wrap"), _audio(x[1])
    # In float32, as ComfyUI scales the audio by the sigma that it computes so.
    one = np.float32(1)
    video_shift = np.float32(options.get("minimax_h3_sigma_shift_video", shifts[0]))
    audio_shift = np.float32(options.get("minimax_h3_sigma_shift_audio", shifts[1]))
    sigma = np.maximum(
        np.float32(timestep.flatten()[0].item()) / np.float32(1000), np.float32(1e-6)
    )
    if not sigma <= 1 + _ROUNDING:
        raise Refusal(f"the sampler asks for sigma {sigma:g}, but MiniMax H3's end at 1")
    sigma = np.minimum(sigma, one)
    base = sigma / (video_shift + sigma * (one - video_shift))
    audio_sigma = np.minimum(audio_shift * base / (one + (audio_shift - one) * base), one)
    place = _place(float(sigma), options.get("sample_sigmas"))
    return Step(video, audio, float(sigma), float(audio_sigma), *place)


def _latents(item: Mapping[str, Any]) -> dict[str, Any]:
    video, audio = (item.get(key) for key in _LATENTS)
    if video is not None and (video.shape[-1] % 2 or video.shape[-2] % 2):
        raise Refusal("a keyframe, a guide or a reference needs sides that are multiples of 32")
    return {
        "video": None if video is None else _only_item(video),
        "audio": None if audio is None or audio.shape[-1] == 0 else _audio(audio),
    }


def _keyframes_and_references(payload: Mapping[str, Any]) -> list[list[dict[str, Any]]]:
    """ComfyUI's model takes their latents from `_LISTS`, so that is where a wrapper edits them."""
    groups = [[dict(item) for item in payload.get(key) or ()] for key in ("keyframes", "refs")]
    for name, key in zip(_LATENTS, _LISTS, strict=True):
        if key not in payload:
            continue
        owners = [item for group in groups for item in group if item.get(name) is not None]
        if [item[name].shape for item in owners] != [latent.shape for latent in payload[key]]:
            raise mismatched(key)
        for item, latent in zip(owners, payload[key], strict=True):
            item[name] = latent
    return groups


def _conditions(payload: Mapping[str, Any]) -> tuple[ditfuse.Condition, ...]:
    """ComfyUI's first and last frames are guides like any other."""
    keyframes, references = _keyframes_and_references(payload)
    conditions = []
    for keyframe in keyframes:
        check_known("a keyframe", keyframe, _KEYFRAME)
        frame = keyframe["resolved_frame_index"]
        if frame != int(frame):
            raise Refusal(f"a keyframe is at frame {frame}, but must be at a whole one")
        conditions.append(ditfuse.Condition("guide", frame=int(frame), **_latents(keyframe)))
    for reference in references:
        check_known("a reference", reference, _REFERENCE)
        check_known("a reference the kind", [reference["kind"]], _REFERENCE_KINDS)
        kind = _REFERENCE_KINDS[reference["kind"]]
        conditions.append(ditfuse.Condition(kind, **_latents(reference)))
    return tuple(c for c in conditions if c.video is not None or c.audio is not None)


def _strength(value: float | None) -> float | None:
    """The library takes 0 for its default, and the least float gives pure noise just as well."""
    return None if value is None else float(value) or float(np.finfo(np.float32).tiny)


def read_inputs(
    step: Step,
    context: torch.Tensor,
    payload: Mapping[str, Any],
    video_mask: torch.Tensor | None,
    audio_mask: torch.Tensor | None,
) -> Inputs:
    """The masks are [1, 1, F, H, W] and [1, 1, 2, L], and come only from ComfyUI after 0.33.0."""
    check_known("the model", payload, _PAYLOAD)
    tags = payload.get("text_token_tags")
    video_strength, audio_strength = (_strength(payload.get(key)) for key in _STRENGTHS)
    return Inputs(
        text=_only_item(context),
        text_tags=None if tags is None else tags.flatten().cpu().numpy(),
        video_shape=step.video.shape,
        audio_length=step.audio.shape[2],
        conditions=_conditions(payload),
        seed=int(payload.get("seed") or 0),
        video_strength=video_strength,
        audio_strength=audio_strength,
        video_mask=None
        if video_mask is None
        else _to_even_sides(_only_item(video_mask)[0], "edge"),
        audio_mask=None if audio_mask is None else _only_item(audio_mask)[0],
    )


def results(velocities: tuple[Floats, Floats], x: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """ComfyUI's velocities point to the noise, and ditfuse's to the data."""
    height, width = x[0].shape[-2:]
    streams = velocities[0][..., :height, :width], velocities[1].swapaxes(0, 1)
    return [
        torch.from_numpy(np.negative(velocity, order="C"))[None].to(like.device, like.dtype)
        for velocity, like in zip(streams, x, strict=True)
    ]


def conditioning_rows(conditioning: Mapping[str, Any]) -> int:
    """How many rows a prompt and its conditions add to the clip's own."""
    text = conditioning.get("cross_attn")
    rows = 0 if text is None else int(text.shape[1])
    for key in ("minimax_keyframes", "minimax_refs"):
        for item in conditioning.get(key) or ():
            video, audio = (item.get(name) for name in _LATENTS)
            rows += 0 if video is None else math.prod(video.shape) // ROW_VALUES
            rows += 0 if audio is None else math.prod(audio.shape[-2:])
    return rows
