"""Keyword arguments as the library's options. Nothing becomes text that was not meant as such."""

import ctypes
import functools
import itertools
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeGuard

import numpy as np

from . import _library
from ._arrays import is_array
from ._library import InputError, lib

Path = str | os.PathLike[str]
Setting = tuple[str, bytes | None]

_TAKES_A_FILE = ("FILE", "PATH", "IMAGE", "LIB")


@functools.cache
def options_of(task: int) -> dict[str, str]:
    """What each of the task's options takes, such as "FILE"; "" for a flag."""
    infos = itertools.takewhile(bool, (lib.df_option_at(task, i) for i in itertools.count()))
    return {i.contents.name.decode(): (i.contents.value or b"").decode() for i in infos}


def wrong_type(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def _without_nul(name: str, text: bytes) -> bytes:
    if b"\0" in text:
        raise InputError(f"{name} holds a NUL character")
    return text


def is_path(value: object) -> TypeGuard[Path]:
    return isinstance(value, str | os.PathLike)


def path_bytes(name: str, value: object) -> bytes:
    if not is_path(value):
        raise wrong_type(name, "a path", value)
    return _without_nul(name, os.fsencode(value))


def optional_path(name: str, value: object) -> bytes | None:
    return None if value is None else path_bytes(name, value)


def prompt_bytes(prompt: object) -> bytes | None:
    if prompt is not None and not isinstance(prompt, str):
        hint = "; for several, call a Pipeline's generate for each, or pass prompts=FILE"
        error = wrong_type("the prompt", "a str", prompt)
        raise TypeError(f"{error}{hint}") if isinstance(prompt, list | tuple) else error
    return (
        None
        if prompt is None
        else _without_nul("the prompt", prompt.encode(errors="surrogatepass"))
    )


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Number) and not isinstance(value, bool)


def _value(key: str, takes: str, value: Any) -> bytes:
    if takes.startswith(_TAKES_A_FILE) or is_path(value):
        return path_bytes(key, value)
    if _is_number(value):
        return str(value).encode()
    if is_array(value) and (takes == "LIST" or value.ndim == 0):
        return _value(key, takes, value.tolist())
    if takes == "LIST" and isinstance(value, list | tuple):
        return b",".join(_value(f"each item of {key}", "", item) for item in value)
    raise wrong_type(key, "a str or a list" if takes == "LIST" else "a str or a number", value)


def _has_strength(lora: Any) -> bool:
    return isinstance(lora, list | tuple) and len(lora) == 2 and _is_number(lora[1])


def _lora(lora: Any) -> bytes:
    if _has_strength(lora):
        return path_bytes("a lora", lora[0]) + f":{lora[1]}".encode()
    if not is_path(lora):
        raise wrong_type("a lora", "a path or a (path, strength) pair", lora)
    return path_bytes("a lora", lora)


def settings_of(task: int, options: Mapping[str, object]) -> Iterator[Setting]:
    # An alpha or a layout that comes before the LoRAs is for all of them.
    for key, value in sorted(options.items(), key=lambda item: not item[0].startswith("lora_")):
        name = "from" if key == "from_" else key.replace("_", "-")
        is_flag = isinstance(value, bool | np.bool_)
        takes = options_of(task).get(name, "")
        if is_flag and not value and (takes == "LIST" or "off" in takes):
            raise TypeError(f'{key} is not a flag, so it takes a str such as "off", not False')
        if value is None or (is_flag and not value):
            continue
        if is_flag or name not in options_of(task):  # which the library refuses by its name
            yield name, None
        elif name == "lora":
            several = isinstance(value, list | tuple) and not _has_strength(value)
            loras: Any = value if several else [value]
            yield from ((name, _lora(lora)) for lora in loras)
        else:
            yield name, _value(key, takes, value)


@contextmanager
def made_options(task: int, settings: Iterable[Setting]) -> Iterator[ctypes.c_void_p]:
    options = _library.made(lib.df_options_new, task)
    try:
        for name, value in settings:
            own = _without_nul("an option's name", name.encode())
            _library.checked(lib.df_options_set, options, own, value, refusal=InputError)
        yield options
    finally:
        lib.df_options_free(options)
