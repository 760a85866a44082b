"""A pipeline that stays loaded, and its clips as arrays."""

import ctypes
from collections.abc import Iterable, Sequence
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_bool, c_char_p, c_int, c_int64, c_void_p
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from . import _library
from ._calls import Handle, ProgressCallback, Report, Watcher
from ._edits import audio_source, mask_source, video_source
from ._library import InputError, lib
from ._media import (
    CGuide,
    CReference,
    Guide,
    Picture,
    Reference,
    Source,
    c_guide,
    c_reference,
    gather_guides,
    gather_references,
    picture_source,
)
from ._options import (
    Path,
    is_path,
    made_options,
    optional_path,
    path_bytes,
    prompt_bytes,
    settings_of,
    wrong_type,
)
from ._previews import CPreviewCallback, PreviewCallback, c_preview_callback


class _Settings(Structure):
    _fields_ = [
        ("size", ctypes.c_size_t),
        ("prompt", c_char_p),
        ("seed", ctypes.c_uint64),
        ("width", c_int64),
        ("height", c_int64),
        ("frames", c_int64),
        ("seconds", ctypes.c_double),
        ("steps", c_int),
        ("first_frame", Source),
        ("last_frame", Source),
        ("references", POINTER(CReference)),
        ("reference_count", c_int),
        ("options", c_void_p),
        ("extend", Source),
        ("window_prompts", POINTER(c_char_p)),
        ("window_prompt_count", c_int),
        ("preview", CPreviewCallback),
        ("audio", Source),
        ("video", Source),
        ("mask", Source),
        ("guides", POINTER(CGuide)),
        ("guide_count", c_int),
    ]


class _Info(Structure):
    _fields_ = [
        ("width", c_int64),
        ("height", c_int64),
        ("frames", c_int64),
        ("samples", c_int64),
        ("waveform", c_void_p),
        ("settings", c_char_p),
        ("label", c_char_p),
    ]


_Begin = CFUNCTYPE(c_bool, c_void_p, POINTER(_Info))
_Frame = CFUNCTYPE(c_bool, c_void_p, c_int64, c_void_p)


class _Sink(Structure):
    _fields_ = [("path", c_char_p), ("user", c_void_p), ("begin", _Begin), ("frame", _Frame)]


@dataclass(eq=False)
class Clip:
    """The arrays are empty in a dry run, without `arrays`, and on MPI ranks but the first."""

    frames: NDArray[np.uint8] = field(repr=False)  # [F, H, W, 3]
    waveform: NDArray[np.float32] = field(repr=False)  # [2, N], left first
    report: Report = field(repr=False)
    _settings: bytes | None = field(default=None, repr=False)
    _label: bytes | None = field(default=None, repr=False)

    frame_rate: ClassVar[int] = 24
    sample_rate: ClassVar[int] = 32000

    def save(self, path: Path, *, quality: str | None = None, overwrite: bool = False) -> None:
        """Writes the format that the extension names, as `generate` does.

        Another clip at that path is replaced only with `overwrite`.
        """
        frames, waveform = np.ascontiguousarray(self.frames), np.ascontiguousarray(self.waveform)
        if frames.dtype != np.uint8 or frames.shape[3:] != (3,) or frames.size == 0:
            raise InputError(f"frames are {frames.dtype} {frames.shape}, not uint8 [F, H, W, 3]")
        if waveform.dtype != np.float32 or waveform.shape[:-1] != (2,):
            raise InputError(f"waveform is {waveform.dtype} {waveform.shape}, not float32 [2, N]")
        count, height, width, _ = frames.shape
        sound = (waveform.shape[1], waveform.ctypes.data)
        info = _Info(width, height, count, *sound, self._settings, self._label)
        name = path_bytes("path", path)
        word = None if quality is None else path_bytes("quality", quality)
        clip = (byref(info), frames.ctypes.data)
        _library.checked(lib.df_clip_save_at, name, *clip, word, overwrite, refusal=InputError)


class _Collector(Watcher):
    def __init__(self, callback: ProgressCallback | None) -> None:
        super().__init__(callback)
        self.clip = Clip(np.empty((0, 0, 0, 3), np.uint8), np.empty((2, 0), np.float32), {})

    def begin(self, _user: int, pointer: Any) -> bool:
        info = pointer.contents
        try:
            frames = np.empty((info.frames, info.height, info.width, 3), np.uint8)
            waveform = np.empty((2, info.samples), np.float32)
            ctypes.memmove(waveform.ctypes.data, info.waveform, waveform.nbytes)
            self.clip = Clip(frames, waveform, {}, info.settings, info.label)
        except BaseException as error:
            self.raised = error
        return not self.raised

    def frame(self, _user: int, index: int, rgb: int) -> bool:
        frame = self.clip.frames[index]
        ctypes.memmove(frame.ctypes.data, rgb, frame.nbytes)
        return not self.raised


def _window_prompts(prompts: object) -> list[bytes | None]:
    if prompts is None:
        return []
    if not isinstance(prompts, list | tuple):
        raise wrong_type("window_prompts", "a path or a list of str", prompts)
    if not prompts:
        raise InputError("window_prompts has no prompt")
    return [prompt_bytes(prompt) for prompt in prompts]


class Pipeline:
    """H3's models, opened once. On a GPU their weights stay loaded from clip to clip.

    Options are the command line's, with `_` for `-`. Those for a clip, such as `steps`, become the
    default of every clip. Any thread may call it, and clips are made one after another.
    """

    def __init__(self, models: Path | None = None, **options: object) -> None:
        self._handle = Handle("pipeline", lib.df_pipeline_close)
        task, folder = _library.TASK_PIPELINE, optional_path("models", models)
        with made_options(task, settings_of(task, options)) as made:
            Watcher(None).call(
                lib.df_pipeline_open, folder, made, result=byref(self._handle.pointer)
            )

    def generate(
        self,
        prompt: str | None,
        *,
        seed: int | Literal["random"] | None = None,
        width: int | None = None,
        height: int | None = None,
        frames: int | None = None,
        seconds: float | None = None,
        steps: int | None = None,
        first_frame: Picture | None = None,
        last_frame: Picture | None = None,
        references: Iterable[Reference] = (),
        guides: Iterable[Guide] = (),
        audio: Any = None,
        video: Any = None,
        mask: Any = None,
        extend: Any = None,
        window_prompts: Path | Sequence[str] | None = None,
        output: Path | None = None,
        arrays: bool = True,
        progress: ProgressCallback | None = None,
        on_preview: PreviewCallback | None = None,
        **options: object,
    ) -> Clip:
        """With `output` it is also written there, and the same call finishes a stopped clip.

        Without `arrays` it is only written, in memory that does not grow with its length.
        """
        if isinstance(extend, Clip):
            sound = (extend.waveform, extend.sample_rate)
            extend = (extend.frames, sound) if extend.waveform.size else extend.frames
        if is_path(window_prompts):
            options["window_prompts"], window_prompts = window_prompts, None
        texts = _window_prompts(window_prompts)
        gathered = gather_references(references, options)
        converted = [c_reference(f"reference {i + 1}", r) for i, r in enumerate(gathered)]
        pinned = [
            c_guide(f"guide {i + 1}", g) for i, g in enumerate(gather_guides(guides, options))
        ]
        settings = _Settings(
            size=ctypes.sizeof(_Settings),
            prompt=prompt_bytes(prompt),
            first_frame=picture_source("first_frame", first_frame),
            last_frame=picture_source("last_frame", last_frame),
            references=(CReference * len(converted))(*converted),
            reference_count=len(converted),
            audio=audio_source(audio),
            video=video_source(video),
            mask=mask_source(mask),
            guides=(CGuide * len(pinned))(*pinned),
            guide_count=len(pinned),
            extend=video_source(extend, "extend"),
            window_prompts=(c_char_p * len(texts))(*texts),
            window_prompt_count=len(texts),
        )
        # As options, since ctypes would wrap a number that is too large.
        options.update(
            seed=seed, width=width, height=height, frames=frames, seconds=seconds, steps=steps
        )
        collector = _Collector(progress)
        settings.preview = c_preview_callback(on_preview, collector)
        sink = _Sink(optional_path("output", output))
        if arrays:
            sink.begin, sink.frame = _Begin(collector.begin), _Frame(collector.frame)
        task = _library.TASK_CLIP
        with made_options(task, settings_of(task, options)) as made, self._handle.use() as pipeline:
            settings.options = made
            report = collector.report(
                lib.df_pipeline_generate, pipeline, byref(settings), byref(sink)
            )
        collector.clip.report = report
        return collector.clip

    def release(self) -> None:
        """Gives the weights' GPU memory back. The next clip loads them again."""
        with self._handle.use() as pipeline:
            _library.checked(lib.df_pipeline_release, pipeline, refusal=InputError)

    def close(self) -> None:
        self._handle.close()

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
