"""The sources of an edit, from files or from memory."""

from typing import Any

import numpy as np

from ._arrays import Array, is_array
from ._library import InputError
from ._media import Source, c_reference, channels_of, host_array, picture_source
from ._options import is_path

_OPAQUE = 232  # as the library has it, for a file


def _source(name: str, kind: str, *parts: Any) -> Source:
    source: Source = Source() if parts[0] is None else c_reference(name, (kind, *parts)).source
    return source


def audio_source(value: Any) -> Source:
    """A path, or (samples, rate)."""
    return _source("audio", "audio", value)


def video_source(value: Any, name: str = "video") -> Source:
    """A path, frames, or (frames, (samples, rate))."""
    has_sound = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], tuple)
    return _source(name, "video", *(value if has_sound else (value,)))


def _mask_pictures(value: Any) -> Array:
    if is_array(value):
        value = host_array("mask", value)
        if value.dtype == np.bool_:
            value = value.astype(np.float32)
        elif value.dtype == np.uint8 and value.size and value.max() == 1:
            value = value * np.uint8(255)
        if value.ndim == 3 and value.shape[2] > 4:  # [F, H, W], as ComfyUI has masks
            value = value[..., None]
    pictures = channels_of("mask", value, "a path, a PIL image, an array or a list of pictures")
    if pictures.shape[3] == 4 and pictures[..., 3].min() < _OPAQUE:
        raise InputError(
            "mask has transparency, which is read only from a file; give an array that is 1 where "
            "the film is regenerated and 0 where it is kept"
        )
    return np.broadcast_to(pictures[..., :3], (*pictures.shape[:3], 3))


def mask_source(value: Any) -> Source:
    """A path, a picture, or one for each frame. Arrays may be of bool, or of 0 and 1."""
    if value is None or is_path(value):
        return picture_source("mask", value)
    parts = [_mask_pictures(v) for v in (value if isinstance(value, list | tuple) else [value])]
    if len({part.shape[1:] for part in parts}) != 1:
        raise InputError("mask needs pictures, all of one size")
    source = Source()
    source.set_pictures(np.ascontiguousarray(np.concatenate(parts)))
    return source
