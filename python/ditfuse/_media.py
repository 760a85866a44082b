"""Pictures and sound in memory, as the structures of ditfuse/media.h."""

import ctypes
import io
import numbers
import operator
import sys
from collections.abc import Iterable, Mapping, Sequence
from ctypes import Structure, c_int, c_int64
from typing import Any, Literal

import numpy as np

from ._arrays import Array, as_array, is_array
from ._library import InputError
from ._options import is_path, path_bytes, wrong_type

# A path, a PIL image, or an array of NumPy or PyTorch.
Picture = Any
# ("image", picture), ("video", frames), ("video", frames, sound) or ("audio", sound). Frames are a
# path, an array or a list of pictures, and a sound is a path or (samples, rate).
Reference = tuple[Literal["image", "video", "audio"], Any] | tuple[Literal["video"], Any, Any]
# (frame, source), or (frame, pictures, sound). A source is a path, a picture, frames or a sound.
Guide = tuple[int, Any] | tuple[int, Any, Any]

KINDS = ("image", "video", "audio")  # in the order of df_reference_kind
_CHANNELS = (1, 3, 4)
_OVERSHOOT = 0.25  # that resampling can leave in a picture of floats


def pointer_to(array: Array, kind: Any) -> Any:
    """A structure that is given this keeps the array alive, as it would not with `data_as`."""
    start = (kind * 0).from_address(array.ctypes.data)
    start.array = array
    return start


class Source(Structure):
    _fields_ = [
        ("path", ctypes.c_char_p),
        ("count", c_int64),
        ("height", c_int64),
        ("width", c_int64),
        ("rgb", ctypes.POINTER(ctypes.c_uint8)),
        ("channels", c_int),
        ("rate", c_int),
        ("samples", c_int64),
        ("values", ctypes.POINTER(ctypes.c_float)),
    ]

    def set_pictures(self, rgb: Array) -> None:
        self.count, self.height, self.width = rgb.shape[:3]
        self.rgb = pointer_to(rgb, ctypes.c_uint8)


class CReference(Structure):
    _fields_ = [("kind", c_int), ("source", Source)]


class CGuide(Structure):
    _fields_ = [("frame", c_int64), ("source", Source)]


def host_array(name: str, value: Any, wanted: str = "an array") -> Array:
    if not is_array(value):
        raise wrong_type(name, wanted, value)
    if hasattr(value, "detach"):  # PyTorch's, which may be on a GPU or part of a graph
        value = value.detach().cpu()
    return as_array(value, name)


def is_float(array: Array) -> bool:
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def _in_srgb(image: Any, icc: bytes) -> Any:
    """As the library does for files: a profile that is sRGB's, or for other colours, is ignored."""
    from PIL import ImageCms

    mode = {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    own = ImageCms.ImageCmsProfile(io.BytesIO(icc))
    if own.profile.xcolor_space.strip() != mode.replace("L", "GRAY"):
        return image
    srgb = ImageCms.createProfile("sRGB")
    shown: Any = ImageCms.profileToProfile(image.convert(mode), own, srgb, outputMode="RGB")
    if np.abs(np.asarray(shown, np.int16) - np.asarray(image.convert("RGB"))).max() <= 2:
        return image
    shown.putalpha(image.convert("RGBA").getchannel("A"))
    return shown


def _from_pil(image: Any) -> Array:
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)
    wide = image.mode.startswith(("I", "F"))  # which converting would clip at 255
    if not wide and image.info.get("icc_profile"):
        image = _in_srgb(image, image.info["icc_profile"])
    return np.asarray(image if wide else image.convert("RGBA"))


def _bytes_of(name: str, values: Array) -> Array:
    if values.dtype == np.uint8:
        return values
    if values.dtype == np.uint16:
        return (values >> 8).astype(np.uint8)
    if not is_float(values):
        raise TypeError(f"{name} must be of uint8, uint16 or floats, not {values.dtype}")
    values = values.astype(np.float32)
    least, most = values.min(), values.max()
    if not (least >= -_OVERSHOOT and most <= 1 + _OVERSHOOT):
        raise InputError(f"{name} has values from {least:g} to {most:g}, but floats go from 0 to 1")
    scaled: Array = np.rint(values.clip(0, 1) * 255).astype(np.uint8)
    return scaled


def channels_of(name: str, value: Any, wanted: str) -> Array:
    """[count, height, width, 1, 3 or 4], of one picture or of several."""
    pil = sys.modules.get("PIL.Image")
    is_pil = pil is not None and isinstance(value, pil.Image)
    values = host_array(name, _from_pil(value) if is_pil else value, wanted)
    shape = values.shape
    if values.ndim in (2, 3):
        values = values[None, ..., None] if values.ndim == 2 else values[None]
    if values.ndim == 4 and values.shape[3] not in _CHANNELS:
        values = values.transpose(0, 2, 3, 1)
    if values.ndim != 4 or values.shape[3] not in _CHANNELS or values.size == 0:
        raise InputError(
            f"{name} has shape {shape}, but a picture is [H, W, C] or [C, H, W], with 1, 3 or 4 "
            "channels, and frames have one more axis first"
        )
    return _bytes_of(name, values)


def _rgb(name: str, value: Any, wanted: str) -> Array:
    values = channels_of(name, value, wanted)
    if values.shape[3] == 4 and values[..., 3].min() < 255:
        ink = (255 - values[..., :3]).astype(np.uint16) * values[..., 3:]
        values = (255 - (ink + 127) // 255).astype(np.uint8)  # over white
    return np.ascontiguousarray(np.broadcast_to(values[..., :3], (*values.shape[:3], 3)))


def picture_source(name: str, value: Picture) -> Source:
    source = Source()
    if is_path(value):
        source.path = path_bytes(name, value)
    elif value is not None:
        source.set_pictures(_rgb(name, value, "a path, a PIL image or an array"))
    return source


def _frames(name: str, value: Any) -> Array:
    if not isinstance(value, list | tuple):
        return _rgb(name, value, "a path, an array or a list of pictures")
    frames = [_rgb(f"each frame of {name}", item, "a PIL image or an array") for item in value]
    if len({frame.shape for frame in frames}) != 1:
        raise InputError(f"{name} needs frames, all of one size")
    return np.concatenate(frames)


def _set_sound(source: Source, name: str, value: Any) -> None:
    if not isinstance(value, tuple) or len(value) != 2:
        raise wrong_type(f"the sound of {name}", "a (samples, rate) pair", value)
    samples, rate = host_array(f"the samples of {name}", value[0]), operator.index(value[1])
    shape = samples.shape
    samples = np.atleast_2d(samples[0] if samples.ndim == 3 and len(samples) == 1 else samples)
    if len(samples) > 2:
        samples = samples.T
    if samples.ndim != 2 or len(samples) > 2:
        raise InputError(f"{name} has shape {shape}, but a sound is [N], or has 1 or 2 channels")
    if samples.dtype != np.int16 and not is_float(samples):
        raise TypeError(f"the samples of {name} must be floats or int16, not {samples.dtype}")
    full_scale = np.float32(32768 if samples.dtype == np.int16 else 1)
    samples = np.ascontiguousarray(samples.astype(np.float32) / full_scale)
    source.channels, source.samples = samples.shape
    source.rate = min(max(rate, 0), 2**31 - 1)
    source.values = pointer_to(samples, ctypes.c_float)


def _is_one_reference(kind: str, items: Any) -> bool:
    """Whether a sequence is a sound's (samples, rate), or a film's pictures."""
    if not items or is_path(items[0]) or isinstance(items[0], list | tuple):
        return False
    return kind == "audio" or (kind == "video" and getattr(items[0], "ndim", 3) < 4)


def gather_references(references: Iterable[Reference], options: dict[str, object]) -> list[Any]:
    """Takes `ref_image` and its like out of `options`. They follow `references`."""
    gathered: list[Any] = list(references)
    for key in [key for key in options if key.replace("-", "_") in (f"ref_{k}" for k in KINDS)]:
        value = options.pop(key)
        several = isinstance(value, list | tuple) and not _is_one_reference(key[4:], value)
        items: Any = value if several else [value]
        gathered += [(key[4:], item) for item in items if item is not None and item is not False]
    for reference in gathered:
        if not isinstance(reference, list | tuple) or len(reference) not in (2, 3):
            raise wrong_type("each reference", 'a pair such as ("image", picture)', reference)
        if not isinstance(reference[0], str) or reference[0] not in KINDS:
            raise InputError(f"a reference starts with its kind: {', '.join(KINDS)}")
    return gathered


def c_reference(name: str, reference: Sequence[Any]) -> CReference:
    kind, value, *sounds = reference
    source = Source()
    if is_path(value) or kind == "image":
        source = picture_source(name, value)
    elif kind == "video":
        source.set_pictures(_frames(name, value))
    else:
        _set_sound(source, name, value)
    if sounds and kind != "video":
        raise InputError(f"{name}: only a video takes a sound beside it")
    if sounds and sounds[0] is not None:
        _set_sound(source, name, sounds[0])
    return CReference(KINDS.index(kind), source)


def gather_guides(guides: Iterable[Guide], options: Mapping[str, object]) -> list[Any]:
    if "guide" in options:
        raise TypeError("guides are given as guides=[(frame, source), ...]")
    gathered: list[Any] = list(guides)
    for guide in gathered:
        if not isinstance(guide, list | tuple) or len(guide) not in (2, 3):
            raise wrong_type("each guide", "a pair such as (48, picture)", guide)
        if isinstance(guide[0], bool) or not isinstance(guide[0], numbers.Integral):
            raise wrong_type("a guide's frame", "an int", guide[0])
        if abs(int(guide[0])) >= 2**31:
            raise InputError(f"no clip has a guide's frame, {guide[0]}")
    return gathered


def c_guide(name: str, guide: Sequence[Any]) -> CGuide:
    frame, value, *sounds = guide
    is_sound = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], numbers.Number)
    return CGuide(
        frame, c_reference(name, ("audio" if is_sound else "video", value, *sounds)).source
    )
