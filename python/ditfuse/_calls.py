"""Long calls into the library: progress, notes, Ctrl-C, and handles that outlive a call."""

import ctypes
import json
import logging
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref
from dataclasses import dataclass
from typing import Any

from . import _library
from ._library import InputError, lib

Report = dict[str, Any]

_log = logging.getLogger("ditfuse")


@dataclass(frozen=True)
class Progress:
    stage: str
    step: int  # from 1; both are 0 in a stage without steps
    steps: int
    fraction: float  # of the stage
    rank: int = 0  # under an MPI launcher
    plan: Report | None = None  # once, before the work: the report so far


ProgressCallback = Callable[[Progress], object]


class Watcher:
    """An exception cannot pass through C, so it stops the job and is raised afterwards."""

    def __init__(self, callback: ProgressCallback | None) -> None:
        self.callback = callback
        self.raised: BaseException | None = None

    def progress(self, _user: int, pointer: Any) -> bool:
        now = pointer.contents
        try:
            if self.callback and not self.raised:
                plan = json.loads(now.plan) if now.plan else None
                stage = now.stage.decode()
                answer = self.callback(
                    Progress(stage, now.step, now.steps, now.fraction, now.rank, plan)
                )
                return (answer is None or bool(answer)) and not self.raised
        except BaseException as error:
            self.raised = error
        return not self.raised

    def note(self, _user: int, level: int, text: bytes) -> None:
        message = text.decode(errors="replace")
        try:
            if level == _library.NOTE_WARNING:
                warnings.warn(f"ditfuse: {message}", RuntimeWarning, stacklevel=5)
            else:
                _log.log(logging.INFO if level == _library.NOTE_INFO else logging.DEBUG, message)
        except BaseException as error:
            self.raised = error

    @contextmanager
    def catching_interrupts(self) -> Iterator[None]:
        """Python raises KeyboardInterrupt on entering a callback, before any `try`."""
        if (
            threading.current_thread() is not threading.main_thread()
            or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        ):
            yield
            return
        signal.signal(signal.SIGINT, lambda *_: setattr(self, "raised", KeyboardInterrupt()))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def call(self, function: Any, *arguments: object, result: object = None) -> None:
        """`function` goes on with an observer, a place for any `result`, and an error."""
        on_progress = _library.ProgressCallback(self.progress)
        observer = _library.Observer(
            None, ctypes.cast(on_progress, ctypes.c_void_p), _library.NoteCallback(self.note)
        )
        message = _library.Message()
        results = () if result is None else (result,)
        with self.catching_interrupts():
            status = function(*arguments, byref(observer), *results, byref(message))
        if self.raised:
            raise self.raised
        message.check(status)

    def report(self, function: Any, *arguments: object) -> Report:
        text = ctypes.c_void_p()
        try:
            self.call(function, *arguments, result=byref(text))
            report: Report = json.loads(ctypes.string_at(text))
            return report
        finally:
            lib.df_report_free(text)


class Handle:
    """A pointer that is freed once it is closed and no thread is using it."""

    def __init__(self, name: str, free: Callable[[ctypes.c_void_p], None]) -> None:
        self.pointer = ctypes.c_void_p()
        self._name, self._free = name, free
        self._lock = threading.RLock()  # as the collector may close a handle at any point
        self._users = 0
        self._closed = False

    @contextmanager
    def use(self) -> Iterator[ctypes.c_void_p]:
        with self._lock:
            if self._closed:
                raise InputError(f"the {self._name} is closed")
            self._users += 1
        try:
            yield self.pointer
        finally:
            with self._lock:
                self._users -= 1
            self._free_if_idle()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._free_if_idle()

    def _free_if_idle(self) -> None:
        with self._lock:
            if not self._closed or self._users:
                return
            pointer, self.pointer = self.pointer, ctypes.c_void_p()
        if pointer:
            self._free(pointer)

    __del__ = close
