"""The C API, through ctypes."""

import ctypes
import math
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_char_p, c_double, c_int, c_int64
from ctypes import c_void_p as Pointer
from pathlib import Path
from typing import Any

MAX_RANK = 32
NO_EXPR = -1
TASK_DENOISE = 0
TASK_COMPILE = 11
TASK_GENERATE = 20
TASK_DECODE = 21
TASK_CONVERT = 25
TASK_PIPELINE = 26
TASK_CLIP = 27
TASK_TRANSFORMER = 28
BAD_INPUT = 2
CANCELLED = 130
NOTE_WARNING = 0
NOTE_INFO = 1


class Error(RuntimeError):
    """The library could not finish the work."""


class GraphError(TypeError, ValueError):
    """An op was given operands, shapes, dtypes or indices that it does not take."""


class InputError(Error, ValueError):
    """A file, option or value was refused."""


class OutOfMemoryError(Error, MemoryError):
    """The work does not fit the host's or the GPU's memory, or the budget for it."""


class Cancelled(Error):
    """The progress callback asked to stop."""


class Message(Structure):
    _fields_ = [("text", ctypes.c_char * 1023), ("out_of_memory", ctypes.c_bool)]

    def check(self, status: int, refusal: type[Exception] = InputError) -> None:
        if status == 0:
            return
        kind = {BAD_INPUT: refusal, CANCELLED: Cancelled}.get(status, Error)
        # Under an MPI launcher, the library leaves the message with one rank.
        text = self.text.decode(errors="replace") or "the job stopped; rank 0 has the reason"
        raise (OutOfMemoryError if self.out_of_memory else kind)(text)


class Layout(Structure):
    _fields_ = [
        ("dtype", c_int),
        ("_padding", c_int),
        ("rank", c_int),
        ("dims", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    ]


class Result(Structure):
    _fields_ = [
        ("layout", Layout),
        ("argument", c_int),
        ("buffer", c_int),
        ("offset", c_int64),
        ("bytes", c_int64),
    ]


class Number(Structure):
    _fields_ = [("kind", c_int), ("integer", c_int64), ("real", c_double), ("imaginary", c_double)]


class Progress(Structure):
    _fields_ = [
        ("stage", c_char_p),
        ("step", c_int),
        ("steps", c_int),
        ("fraction", c_double),
        ("rank", c_int),
        ("plan", c_char_p),
    ]


class OptionInfo(Structure):
    _fields_ = [("name", c_char_p), ("value", c_char_p), ("help", c_char_p)]


ProgressCallback = CFUNCTYPE(ctypes.c_bool, Pointer, POINTER(Progress))
NoteCallback = CFUNCTYPE(None, Pointer, c_int, c_char_p)


class Observer(Structure):
    _fields_ = [("user", Pointer), ("progress", Pointer), ("note", NoteCallback)]


_OUT = POINTER(Pointer)
_INTS = POINTER(c_int)
_SIZES = POINTER(c_int64)
_ERR = POINTER(Message)
_JOB = (c_int, c_char_p, c_char_p, c_char_p, Pointer, POINTER(Observer), _OUT, _ERR)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "generate": _JOB,
    "decode": _JOB,
    "denoise": _JOB,
    "convert": (_JOB[0], *_JOB[2:]),
    "pipeline_open": (c_int, c_char_p, Pointer, POINTER(Observer), _OUT, _ERR),
    "pipeline_generate": (c_int, Pointer, Pointer, Pointer, POINTER(Observer), _OUT, _ERR),
    "pipeline_release": (c_int, Pointer, _ERR),
    "pipeline_close": (None, Pointer),
    "clip_save_at": (c_int, c_char_p, Pointer, Pointer, c_char_p, ctypes.c_bool, _ERR),
    "dit_open": (c_int, c_char_p, Pointer, POINTER(Observer), _OUT, _ERR),
    "dit_close": (None, Pointer),
    "dit_describe": (c_int, Pointer, _OUT, _ERR),
    "dit_set_adapters": (c_int, Pointer, Pointer, c_int, POINTER(Observer), _ERR),
    "dit_prepare": (c_int, Pointer, Pointer, POINTER(Observer), _OUT, _ERR),
    "dit_discard": (None, Pointer),
    "dit_evaluate": (c_int, Pointer, Pointer, POINTER(Observer), _ERR),
    "dit_measure": (c_int, Pointer, Pointer, Pointer, _ERR),
    "dit_release": (c_int, Pointer, c_int64, _SIZES, _ERR),
    "dit_set_budget": (c_int, Pointer, c_int64, _ERR),
    "option_at": (POINTER(OptionInfo), c_int, ctypes.c_size_t),
    "report_free": (None, Pointer),
    "version": (c_char_p,),
    "options_new": (c_int, c_int, _OUT, _ERR),
    "options_set": (c_int, Pointer, c_char_p, c_char_p, _ERR),
    "options_free": (None, Pointer),
    "context_new": (c_int, Pointer, POINTER(Observer), _OUT, _ERR),
    "tape_new": (c_int, Pointer, _OUT, _ERR),
    "tape_free": (None, Pointer),
    "tape_status": (c_int, Pointer, _ERR),
    "tape_layout": (c_int, Pointer, c_int, POINTER(Layout), _ERR),
    "tape_argument": (c_int, Pointer, c_int, c_int, _SIZES, _SIZES),
    "tape_constant": (c_int, Pointer, POINTER(Number), c_int),
    "number_dtype": (c_int, POINTER(Number), c_int),
    "number_store": (c_int, POINTER(Number), c_int, Pointer, _ERR),
    "tape_apply": (c_int, Pointer, c_char_p, _INTS, c_int),
    "tape_cast": (c_int, Pointer, c_int, c_int),
    "tape_reduce": (c_int, Pointer, c_char_p, c_int, c_int),
    "tape_reshape": (c_int, Pointer, c_int, c_int, _SIZES),
    "tape_broadcast": (c_int, Pointer, c_int, c_int, _SIZES),
    "tape_transpose": (c_int, Pointer, c_int, c_int, _INTS),
    "tape_slice": (c_int, Pointer, c_int, c_int, c_int64, c_int64, c_int64),
    "tape_concat": (c_int, Pointer, _INTS, c_int, c_int),
    "tape_pad": (c_int, Pointer, c_int, c_int, c_int64, c_int64),
    "tape_gather": (c_int, Pointer, c_int, c_int),
    "tape_scatter_add": (c_int, Pointer, c_int, c_int, c_int64),
    "tape_gradient": (None, Pointer, c_int, c_int, _INTS, c_int, _INTS),
    "compile": (c_int, Pointer, _INTS, c_int, _OUT, _ERR),
    "function_free": (None, Pointer),
    "function_result": (c_int, Pointer, c_int, POINTER(Result), _ERR),
    "function_call": (c_int, Pointer, _OUT, c_int, _OUT, c_int, _ERR),
    "function_kernel_count": (c_int, Pointer),
    "function_source": (c_int, Pointer, c_char_p, _OUT, _ERR),
    "text_free": (None, Pointer),
}


def _load() -> ctypes.CDLL:
    """The library inside the package, or in a checkout the one on the loader's path."""
    beside = Path(__file__).with_name("libditfuse.so")
    try:
        library = ctypes.CDLL(str(beside) if beside.exists() else beside.name)
    except OSError as error:
        raise ImportError(
            f"ditfuse cannot load its library: {error}. Install the package with pip; it needs "
            "the system's jansson, OpenSSL, utf8proc and libyaml libraries."
        ) from error
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, f"df_{name}")
        function.restype, function.argtypes = result, arguments
    return library


lib = _load()


def checked(function: Any, *arguments: object, refusal: type[Exception] = GraphError) -> None:
    """Calls a function that ends in a df_error, and raises what it reports."""
    message = Message()
    message.check(function(*arguments, byref(message)), refusal)


def made(function: Any, *arguments: object) -> Pointer:
    """The same for a function that makes a handle."""
    handle = Pointer()
    checked(function, *arguments, byref(handle))
    return handle


def _array(kind: Any, values: Sequence[int]) -> Any:
    array = (kind * len(values))(*values)
    if list(array) != list(values):  # ctypes wraps without a word
        raise GraphError(f"a size or axis among {tuple(values)} is too large")
    return array


def ints(values: Sequence[int]) -> Any:
    return _array(c_int, values)


def sizes(values: Sequence[int]) -> Any:
    return _array(c_int64, values)


def number(value: complex, inexact: bool = False) -> Number:
    """If it is bound for an `inexact` dtype, an integer may be of any size."""
    if isinstance(value, bool):
        return Number(0, value)
    if isinstance(value, int):
        if -(2**63) <= value < 2**64:
            return Number(1 if value < 2**63 else 2, value)
        if not inexact:
            raise GraphError(f"the number {value} does not fit in 64 bits; write it as a float")
        try:
            value = float(value)
        except OverflowError:
            value = math.inf if value > 0 else -math.inf
    if isinstance(value, float):
        return Number(3, 0, value)
    return Number(4, 0, value.real, value.imag)
