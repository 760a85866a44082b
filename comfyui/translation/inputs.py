"""What a preparation is made from, and its identity."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import ditfuse

Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Inputs:
    """In ditfuse's shapes. The conditions have no noise yet, as `seed` stands for it."""

    text: Floats
    text_tags: NDArray[Any] | None
    video_shape: tuple[int, ...]
    audio_length: int
    conditions: tuple[ditfuse.Condition, ...]
    seed: int
    video_strength: float | None
    audio_strength: float | None
    video_mask: Floats | None
    audio_mask: Floats | None

    def digest(self) -> bytes:
        """Of every value. Wrappers may change any in mid-run, under the same uuid and address."""
        digest = hashlib.sha256()
        for piece in _pieces(self):
            digest.update(piece)
        return digest.digest()

    def prepare(self, transformer: ditfuse.Transformer) -> ditfuse.Preparation:
        return transformer.prepare(
            self.text,
            self.video_shape,
            self.audio_length,
            text_tags=self.text_tags,
            conditions=[_with_noise(condition, self.seed) for condition in self.conditions],
            video_strength=self.video_strength,
            audio_strength=self.audio_strength,
            video_mask=self.video_mask,
            audio_mask=self.audio_mask,
        )


def _pieces(value: Any) -> Iterator[Any]:
    """Walks the fields, so that a new one cannot be left out of the digest."""
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape};".encode()
        yield np.ascontiguousarray(value).data
    elif isinstance(value, tuple):
        yield f"({len(value)};".encode()
        for item in value:
            yield from _pieces(item)
    elif is_dataclass(value):
        yield from _pieces(tuple(getattr(value, field.name) for field in fields(value)))
    else:
        yield f"{value!r};".encode()


def _normal(seed: int, *shape: int) -> torch.Tensor:
    generator = torch.Generator("cpu").manual_seed(seed % 2**64)
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")


def _with_noise(condition: ditfuse.Condition, seed: int) -> ditfuse.Condition:
    """ComfyUI starts a generator for each condition, and draws in the order of the model's rows."""
    if condition.video is not None:
        channels, frames, height, width = condition.video.shape
        rows = _normal(seed, frames, height // 2, width // 2, channels, 2, 2)
        noise = rows.permute(3, 0, 1, 4, 2, 5).reshape(condition.video.shape)
        condition = replace(condition, noise=noise)
    if condition.audio is not None:
        sides, channels, length = condition.audio.shape
        noise = _normal(seed + 1, sides, length, channels).transpose(1, 2)
        condition = replace(condition, audio_noise=noise)
    return condition
