"""What the model expects a clip to be, after each step."""

import ctypes
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_int, c_int64, c_void_p
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._calls import Watcher


@dataclass(frozen=True, eq=False)
class Preview:
    step: int  # so many are done
    steps: int
    frames: NDArray[np.uint8] = field(repr=False)  # [F, H, W, 3], smaller than the clip's


PreviewCallback = Callable[[Preview], object]


class _Preview(Structure):
    _fields_ = [("step", c_int), ("steps", c_int), ("shape", c_int64 * 3), ("rgb", c_void_p)]


_Show = CFUNCTYPE(c_bool, c_void_p, POINTER(_Preview))


class CPreviewCallback(Structure):
    _fields_ = [("show", _Show), ("user", c_void_p)]


def c_preview_callback(callback: PreviewCallback | None, watcher: Watcher) -> CPreviewCallback:
    """What the callback raises stops the clip, and the watcher raises it afterwards."""
    if callback is None:
        return CPreviewCallback()
    if not callable(callback):
        raise TypeError("on_preview must be a function; `preview` takes a file")

    def show(_user: int, pointer: Any) -> bool:
        now = pointer.contents
        try:
            frames = np.empty((*now.shape, 3), np.uint8)
            ctypes.memmove(frames.ctypes.data, now.rgb, frames.nbytes)
            answer = callback(Preview(now.step, now.steps, frames))
            return (answer is None or bool(answer)) and not watcher.raised
        except BaseException as error:
            watcher.raised = error
        return False

    return CPreviewCallback(_Show(show))
