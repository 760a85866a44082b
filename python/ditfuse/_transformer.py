"""The DiT alone, for a host that has its own text encoder, VAEs and sampler."""

import contextlib
import ctypes
import functools
import json
import operator
from collections.abc import Mapping, Sequence
from ctypes import POINTER, Structure, byref, c_double, c_float, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _library
from ._arrays import Array, code_of
from ._calls import Handle, ProgressCallback, Watcher
from ._library import MAX_RANK, InputError, lib
from ._media import host_array, is_float, pointer_to
from ._options import Path, made_options, path_bytes, settings_of

_KINDS = ("first_frame", "last_frame", "image", "clip", "guide")  # in df_condition_kind's order
_Floats = POINTER(c_float)
_LatentShape = c_int64 * 4  # F, H, W and L


class _Tensor(Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("dtype", c_int),
        ("_padding", c_int),
        ("rank", c_int),
        ("dims", c_int64 * MAX_RANK),
        ("data", POINTER(ctypes.c_uint8)),
    ]


class _Adapter(Structure):
    _fields_ = [
        ("tensors", POINTER(_Tensor)),
        ("count", c_int),
        ("strength", c_double),
        ("alpha", c_double),
    ]


class _Condition(Structure):
    _fields_ = [
        ("kind", c_int),
        ("shape", _LatentShape),
        ("video", _Floats),
        ("noise", _Floats),
        ("audio", _Floats),
        ("audio_noise", _Floats),
        ("frame", c_int64),
    ]


class _Inputs(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("text_tokens", c_int64),
        ("text_dim", c_int64),
        ("text", _Floats),
        ("text_tags", POINTER(ctypes.c_int32)),
        ("target", _LatentShape),
        ("conditions", POINTER(_Condition)),
        ("condition_count", c_int),
        ("video_strength", c_float),
        ("audio_strength", c_float),
        ("video_mask", _Floats),
        ("audio_mask", _Floats),
    ]


class _Evaluation(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("video", _Floats),
        ("audio", _Floats),
        ("video_sigma", c_float),
        ("audio_sigma", c_float),
        ("step", c_int),
        ("steps", c_int),
        ("video_velocity", _Floats),
        ("audio_velocity", _Floats),
    ]


@dataclass(frozen=True, eq=False)
class Condition:
    """A keyframe, guide or reference, as clean latents. `video` needs `noise` of its shape."""

    kind: Literal["first_frame", "last_frame", "image", "clip", "guide"]
    video: Any = None  # [24, F, H, W]
    noise: Any = None
    audio: Any = None  # [2, 32, L]; only a clip or a guide has it
    audio_noise: Any = None  # needed only with an `audio_strength` below 1
    frame: int = 0  # of a guide: the target's pixel frame at which it starts


@dataclass(frozen=True, eq=False)
class Adapter:
    """What a LoRA's file would hold. `alpha` takes the place of the tensors' own."""

    tensors: Mapping[str, Any]
    strength: float = 1.0
    alpha: float | None = None


@dataclass(frozen=True)
class Description:
    """What a transformer opened."""

    text_dim: int
    has_audio: bool
    fixed_steps: int  # of a model with a head for each step; else 0
    attention: str  # the mode in force
    layers: Mapping[str, Sequence[int]]  # each weight's shape, by its layer's name in ComfyUI


@dataclass(frozen=True)
class Memory:
    """The last three are for one preparation's sizes. On a CPU, figures for a GPU are 0."""

    weight_bytes: int  # in the model's files
    held_bytes: int  # of GPU memory, now
    host_bytes: int
    least_bytes: int  # of GPU memory, with every weight streamed
    full_bytes: int  # and with none


def _floats(name: str, value: Any, shape: Sequence[int | str]) -> Array:
    """A letter in `shape` stands for any size."""
    array = host_array(name, value)
    if not is_float(array):
        raise TypeError(f"{name} must be of floats, not {array.dtype}")
    if array.ndim != len(shape) or any(
        isinstance(wanted, int) and wanted != size
        for wanted, size in zip(shape, array.shape, strict=True)
    ):
        raise InputError(
            f"{name} has shape {array.shape}, but must be [{', '.join(map(str, shape))}]"
        )
    return np.ascontiguousarray(array, np.float32)


def _pointer(array: Array | None) -> Any:
    return None if array is None else pointer_to(array, c_float)


def _count(name: str, value: int, bits: int = 31) -> int:
    if not 0 <= operator.index(value) < 2**bits:
        raise InputError(f"{name} is {value}, which is out of range")
    return operator.index(value)


def _condition(name: str, c: Condition) -> _Condition:
    if c.kind not in _KINDS:
        raise InputError(f"{name}: the kinds are {', '.join(_KINDS)}")
    video = noise = audio = audio_noise = None
    if c.video is not None:
        video = _floats(f"the video of {name}", c.video, (24, "F", "H", "W"))
        noise = _floats(f"the noise of {name}", c.noise, video.shape)
    if c.audio is not None:
        audio = _floats(f"the audio of {name}", c.audio, (2, 32, "L"))
        if c.audio_noise is not None:
            audio_noise = _floats(f"the audio noise of {name}", c.audio_noise, audio.shape)
    sides = (0, 0, 0) if video is None else video.shape[1:]
    shape = _LatentShape(*sides, 0 if audio is None else audio.shape[2])
    arrays = map(_pointer, (video, noise, audio, audio_noise))
    return _Condition(_KINDS.index(c.kind), shape, *arrays, _count(f"the frame of {name}", c.frame))


def _target(video_shape: Sequence[int], audio_length: int) -> Any:
    if len(video_shape) != 4 or video_shape[0] != 24:
        raise InputError(f"video_shape is {tuple(video_shape)}, but must be (24, F, H, W)")
    return _LatentShape(*(_count("a size", n) for n in (*video_shape[1:], audio_length)))


def _strength(name: str, value: float | None) -> float:
    if value is not None and not 0 < c_float(value).value <= 1:
        raise InputError(f"{name} is {value}, but must be above 0 and at most 1")
    return value or 0


def _tensor(name: str, value: Any) -> _Tensor:
    array = host_array(name, np.float32(value) if isinstance(value, int | float) else value)
    if array.dtype.name not in ("float16", "bfloat16"):
        array = array.astype(np.float32, copy=False, casting="same_kind")
    data = pointer_to(array.ravel(), ctypes.c_uint8)
    dims = (c_int64 * MAX_RANK)(*array.shape)
    return _Tensor(
        path_bytes("a tensor's name", name), code_of(array.dtype, name), 0, array.ndim, dims, data
    )


def _discard(owner: Handle, preparation: c_void_p) -> None:
    with contextlib.suppress(InputError), owner.use():  # closing the owner has freed it
        lib.df_dit_discard(preparation)


class Preparation:
    """The model, compiled for one text, one set of conditions and one size."""

    def __init__(self, owner: Handle, inputs: _Inputs) -> None:
        self._owner, self._inputs = owner, inputs
        self._handle = Handle("preparation", functools.partial(_discard, owner))
        with owner.use() as transformer:
            Watcher(None).call(
                lib.df_dit_prepare, transformer, byref(inputs), result=byref(self._handle.pointer)
            )

    def evaluate(
        self,
        video: Any,
        audio: Any,
        video_sigma: float,
        audio_sigma: float,
        *,
        step: int = 0,
        steps: int = 0,
        progress: ProgressCallback | None = None,
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The two velocities, which point to the data: clean = x + sigma * velocity.

        For a still, `audio` may be None. Sparse attention needs `step`, from 0, and `steps`.
        """
        *sides, length = self._inputs.target
        if audio is None and length == 0:
            audio = np.empty((2, 32, 0), np.float32)
        video, audio = (
            _floats("video", video, (24, *sides)),
            _floats("audio", audio, (2, 32, length)),
        )
        velocities = np.empty_like(video), np.empty_like(audio)
        evaluation = _Evaluation(
            ctypes.sizeof(_Evaluation),
            _pointer(video),
            _pointer(audio),
            video_sigma,
            audio_sigma,
            _count("step", step),
            _count("steps", steps),
            *map(_pointer, velocities),
        )
        with self._owner.use(), self._handle.use() as preparation:
            Watcher(progress).call(lib.df_dit_evaluate, preparation, byref(evaluation))
        return velocities

    def memory(self) -> Memory:
        return _measure(self._owner, byref(self._inputs))

    def close(self) -> None:
        self._handle.close()


def _measure(owner: Handle, inputs: object) -> Memory:
    figures = (c_int64 * 5)()
    with owner.use() as transformer:
        _library.checked(lib.df_dit_measure, transformer, inputs, figures, refusal=InputError)
    return Memory(*figures)


class Transformer:
    """A DiT that stays loaded. Options are those of `denoise` that are not about the sampler."""

    def __init__(self, diffusion_model: Path, **options: object) -> None:
        self._handle = Handle("transformer", lib.df_dit_close)
        task, path = _library.TASK_TRANSFORMER, path_bytes("diffusion_model", diffusion_model)
        with made_options(task, settings_of(task, options)) as made:
            Watcher(None).call(lib.df_dit_open, path, made, result=byref(self._handle.pointer))

    def prepare(
        self,
        text: Any,
        video_shape: Sequence[int],
        audio_length: int = 0,
        *,
        text_tags: Any = None,
        conditions: Sequence[Condition] = (),
        video_strength: float | None = None,
        audio_strength: float | None = None,
        video_mask: Any = None,
        audio_mask: Any = None,
    ) -> Preparation:
        """`text` is the encoder's output [T, C], and `video_shape` is (24, F, H, W).

        `text_tags` [T] is 1 for text and 0 for a picture's rows. Preparations share the weights.
        Conditions enter as strength * clean + (1 - strength) * noise; by default 0.999 and 1.
        A row of `video_mask` [F, H, W] or `audio_mask` [2, L] scales that row's sigma.
        """
        text = _floats("text", text, ("T", "C"))
        target = _target(video_shape, audio_length)
        converted = [_condition(f"condition {i}", c) for i, c in enumerate(conditions)]
        listed = (_Condition * len(converted))(*converted)
        inputs = _Inputs(
            ctypes.sizeof(_Inputs), *text.shape, _pointer(text), None, target, listed, len(listed)
        )
        inputs.video_strength = _strength("video_strength", video_strength)
        inputs.audio_strength = _strength("audio_strength", audio_strength)
        if video_mask is not None:
            inputs.video_mask = _pointer(_floats("video_mask", video_mask, target[:3]))
        if audio_mask is not None:
            inputs.audio_mask = _pointer(_floats("audio_mask", audio_mask, (2, target[3])))
        if text_tags is not None:
            tags = host_array("text_tags", text_tags)
            if tags.shape != text.shape[:1] or not np.isin(tags, (0, 1)).all():
                raise InputError(f"text_tags must be {len(text)} values, each 0 or 1")
            inputs.text_tags = pointer_to(tags.astype(np.int32), ctypes.c_int32)
        return Preparation(self._handle, inputs)

    def set_adapters(self, adapters: Sequence[Adapter]) -> None:
        """They follow those of `lora`, and replace any that were set before."""
        converted = []
        for adapter in adapters:
            tensors = [_tensor(name, value) for name, value in adapter.tensors.items()]
            listed = (_Tensor * len(tensors))(*tensors)
            converted.append(_Adapter(listed, len(listed), adapter.strength, adapter.alpha or 0))
        with self._handle.use() as transformer:
            Watcher(None).call(
                lib.df_dit_set_adapters,
                transformer,
                (_Adapter * len(converted))(*converted),
                len(converted),
            )

    def describe(self) -> Description:
        text = c_void_p()
        with self._handle.use() as transformer:
            _library.checked(lib.df_dit_describe, transformer, byref(text), refusal=InputError)
        try:
            return Description(**json.loads(ctypes.string_at(text)))
        finally:
            lib.df_report_free(text)

    def memory(self) -> Memory:
        return _measure(self._handle, None)

    def memory_for(
        self, text_shape: Sequence[int], video_shape: Sequence[int], audio_length: int = 0
    ) -> Memory:
        """What a preparation of these sizes would need, with no conditions or masks."""
        tokens, width = (_count("a size", n) for n in text_shape)
        target = _target(video_shape, audio_length)
        return _measure(
            self._handle, byref(_Inputs(ctypes.sizeof(_Inputs), tokens, width, None, None, target))
        )

    def release(self, size: int | None = None) -> int:
        """Frees `size` bytes of GPU memory or more, by default all, and returns what it freed."""
        freed, wanted = c_int64(), 2**63 - 1 if size is None else _count("size", size, 63)
        with self._handle.use() as transformer:
            _library.checked(
                lib.df_dit_release, transformer, wanted, byref(freed), refusal=InputError
            )
        return freed.value

    def set_budget(self, size: int) -> None:
        """Replaces `max_vram` by `size` bytes; 0 is whatever is free."""
        with self._handle.use() as transformer:
            _library.checked(
                lib.df_dit_set_budget, transformer, _count("size", size, 63), refusal=InputError
            )

    def close(self) -> None:
        """Closes its preparations too."""
        self._handle.close()

    def __enter__(self) -> "Transformer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
