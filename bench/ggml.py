"""ggml's matrix product on the CPU, through the libraries of a llama.cpp build."""

import ctypes
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

TYPES = {
    **{"q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8},
    **{"q2_k": 10, "q3_k": 11, "q4_k": 12, "q5_k": 13, "q6_k": 14, "nvfp4": 40},
}
F32 = 0
BOOKKEEPING_BYTES = 2**20  # of a context, beside its tensors' values
# It logs each tensor that it repacks.
IGNORE_LOG = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)(lambda *_: None)


class Parameters(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool))


SIGNATURES: dict[str, tuple[Any, ...]] = {
    "init": (c_void_p, Parameters),
    "free": (None, c_void_p),
    "version": (c_char_p,),
    "type_name": (c_char_p, c_int),
    "row_size": (c_size_t, c_int, c_int64),
    "new_tensor_2d": (c_void_p, c_void_p, c_int, c_int64, c_int64),
    "get_data": (c_void_p, c_void_p),
    "quantize_chunk": (c_size_t, c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p),
    "mul_mat": (c_void_p, c_void_p, c_void_p, c_void_p),
    "new_graph": (c_void_p, c_void_p),
    "build_forward_expand": (None, c_void_p, c_void_p),
    "graph_compute_with_ctx": (c_int, c_void_p, c_void_p, c_int),
    "backend_cpu_reg": (c_void_p,),
    "backend_cpu_buffer_type": (c_void_p,),
    "backend_reg_dev_get": (c_void_p, c_void_p, c_size_t),
    "backend_reg_get_proc_address": (c_void_p, c_void_p, c_char_p),
    "backend_dev_supports_op": (c_bool, c_void_p, c_void_p),
    "backend_buft_name": (c_char_p, c_void_p),
    "backend_alloc_ctx_tensors_from_buft": (c_void_p, c_void_p, c_void_p),
    "backend_buffer_free": (None, c_void_p),
    "backend_tensor_set": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "log_set": (None, c_void_p, c_void_p),
}


def load(folder: Path) -> Any:
    library = ctypes.CDLL(str(folder / "libggml-cpu.so"))
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(library, f"ggml_{name}")
        function.restype, function.argtypes = result, arguments
    library.ggml_log_set(IGNORE_LOG, None)
    return library


def describe(lib: Any) -> str:
    sets = ("sse3", "avx2", "avx512", "avx512_vnni", "amx_int8", "neon", "dotprod", "llamafile")
    built_with = [name for name in sets if getattr(lib, f"ggml_cpu_has_{name}")()]
    return f"version {lib.ggml_version().decode()}, built with {', '.join(built_with)}"


def cpu_device(lib: Any) -> Any:
    return lib.ggml_backend_reg_dev_get(lib.ggml_backend_cpu_reg(), 0)


def buffer_types(lib: Any) -> dict[str, int]:
    """The plain one, then those that hold weights in a layout of their own, such as AMX's."""
    address = lib.ggml_backend_reg_get_proc_address(
        lib.ggml_backend_cpu_reg(), b"ggml_backend_dev_get_extra_bufts"
    )
    extras = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address)(cpu_device(lib))
    types = [lib.ggml_backend_cpu_buffer_type(), *takewhile(bool, extras)]
    return {lib.ggml_backend_buft_name(each).decode(): each for each in types}


@contextmanager
def new_product(
    lib: Any, name: str, buffer_type: int, m: int, n: int, k: int
) -> Iterator[tuple[int, int, int, int]]:
    """Gives a context, and W [n, k] in `buffer_type`, x [m, k] and x Wᵀ, all without values."""
    kind = TYPES[name]
    if lib.ggml_type_name(kind).decode().lower() != name:
        raise SystemExit(f"this ggml numbers {name} differently")
    # For x, its quantised copy and the result. Filling it takes the page faults.
    memory = np.ones(4 * m * (2 * k + n) + 2**26, np.uint8)
    with ExitStack() as stack:
        model = lib.ggml_init(Parameters(BOOKKEEPING_BYTES, None, True))
        stack.callback(lib.ggml_free, model)
        weight = lib.ggml_new_tensor_2d(model, kind, k, n)
        buffer = lib.ggml_backend_alloc_ctx_tensors_from_buft(model, buffer_type)
        stack.callback(lib.ggml_backend_buffer_free, buffer)
        context = lib.ggml_init(Parameters(memory.nbytes, memory.ctypes.data, False))
        stack.callback(lib.ggml_free, context)
        x = lib.ggml_new_tensor_2d(context, F32, k, m)
        yield context, weight, x, lib.ggml_mul_mat(context, weight, x)


def supports(lib: Any, name: str, buffer_type: int, m: int, n: int, k: int) -> bool:
    with new_product(lib, name, buffer_type, m, n, k) as (*_, product):
        return bool(lib.ggml_backend_dev_supports_op(cpu_device(lib), product))


def multiply(
    lib: Any, name: str, buffer_type: int, rows: Any, n: int, x: Any, threads: int
) -> tuple[float, Any]:
    """Returns the seconds and x Wᵀ, where W [n, K] repeats the float32 `rows`, quantised. Repacking
    is not timed."""
    kind, (m, k) = TYPES[name], x.shape
    with new_product(lib, name, buffer_type, m, n, k) as (context, weight, operand, product):
        codes = np.empty((len(rows), lib.ggml_row_size(kind, k)), np.uint8)
        lib.ggml_quantize_chunk(kind, rows.ctypes.data, codes.ctypes.data, 0, len(rows), k, None)
        codes = np.tile(codes, (n // len(rows), 1))
        lib.ggml_backend_tensor_set(weight, codes.ctypes.data, 0, codes.nbytes)
        ctypes.memmove(lib.ggml_get_data(operand), x.ctypes.data, x.nbytes)
        graph = lib.ggml_new_graph(context)
        lib.ggml_build_forward_expand(graph, product)
        start = time.perf_counter()
        lib.ggml_graph_compute_with_ctx(context, graph, threads)
        seconds = time.perf_counter() - start
        y = np.empty((m, n), np.float32)
        ctypes.memmove(y.ctypes.data, lib.ggml_get_data(product), y.nbytes)
    return seconds, y
