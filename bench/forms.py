"""The forms in which PyTorch can run a model on a CPU, and how a model is put into one."""

import copy
import gc
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from harness import relative_error
from torch import Tensor
from torch._inductor.codecache import PyCodeCache

Work = Callable[[], Tensor]
Arithmetic = Literal["float32", "bfloat16", "int8"]
# Relative L2 error against eager float32.
LIMITS: dict[Arithmetic, float] = {"float32": 5e-5, "bfloat16": 0.05, "int8": 0.08}
LEAST_LINEAR_WIDTH = 256  # of those that get another kernel; the rest take no time to speak of


@dataclass(frozen=True)
class Form:
    dtype: Literal["float32", "bfloat16"] = "float32"
    compiled: bool = False
    # In place of PyTorch's choice for linears: oneDNN, since MKL leaves AVX-512 unused on AMD's
    # CPUs, or the quicker of that choice and Inductor's C++ template.
    kernel: Literal["oneDNN", "autotuned", None] = None
    # Of INT8 linears. Without VNNI, oneDNN's sums of two products saturate unless weights have 7.
    weight_bits: Literal[7, 8, None] = None

    @property
    def arithmetic(self) -> Arithmetic:
        return "int8" if self.weight_bits else self.dtype

    def __str__(self) -> str:
        quantised = f"W{self.weight_bits}A8 in " if self.weight_bits else ""
        how = ["compiled" if self.compiled else "eager", *([self.kernel] if self.kernel else [])]
        return f"{quantised}{self.dtype} ({', '.join(how)})"


def eager_and_compiled(form: Form) -> list[Form]:
    compiled = replace(form, compiled=True)
    return [form, compiled, replace(compiled, kernel="autotuned")]


REFERENCE = Form()
FLOAT_FORMS = [
    *(Form("float32", compiled, k) for k in (None, "oneDNN") for compiled in (False, True)),
    *eager_and_compiled(Form("bfloat16")),
]
INT8_FORMS = [
    *eager_and_compiled(Form("float32", weight_bits=8)),
    *eager_and_compiled(Form("bfloat16", weight_bits=8)),
    Form("float32", compiled=True, weight_bits=7),
]


@dataclass(frozen=True)
class Workload:
    """`call(model, *inputs)`, with a float32 model that no form changes."""

    model: Any
    call: Callable[..., Tensor]
    # The floating-point ones are given in the form's type.
    inputs: tuple[Tensor, ...]
    # Names of modules and tensors.
    keep_float32: tuple[str, ...] = ()


def use_onednn(linear: Any, compiled: bool) -> None:
    # Dynamo cannot trace a packed tensor.
    weight = linear.weight if compiled else torch.ops.mkldnn._reorder_linear_weight(linear.weight)
    linear.forward = lambda x: torch.ops.mkldnn._linear_pointwise(
        x, weight, linear.bias, "none", [], ""
    )


def use_int_mm(linear: Any, bits: int) -> None:
    """A scale for each row of W and, found on each call, of x. The order of the operations is the
    one that Inductor turns into oneDNN's INT8 linear with packed weights."""
    weight = linear.weight.float()
    scale = weight.abs().amax(1) / (2 ** (bits - 1) - 1)
    linear.register_buffer("codes", (weight / scale[:, None]).round().to(torch.int8))
    linear.register_buffer("scale", scale.to(linear.weight.dtype))
    del linear.weight

    def forward(x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        step = rows.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
        codes = (rows / step).round().clamp(-127, 127).to(torch.int8)
        y = torch._int_mm(codes, linear.codes.T).to(x.dtype) * step * linear.scale
        y = y.unflatten(0, x.shape[:-1])
        return y if linear.bias is None else y + linear.bias

    linear.forward = forward


def convert(workload: Workload, form: Form) -> Any:
    """Returns a copy of the model, which shares the tensors that it does not change."""
    dtype, original = getattr(torch, form.dtype), workload.model

    tensors = {}
    for name, tensor in (*original.named_parameters(), *original.named_buffers()):
        kept = not tensor.is_floating_point() or set(name.split(".")) & set(workload.keep_float32)
        cast = tensor if kept else tensor.to(dtype)
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        tensors[id(tensor)] = torch.nn.Parameter(cast, False) if is_parameter else cast
    model = copy.deepcopy(original, tensors)
    for module in model.modules():
        if isinstance(module, torch.nn.Linear) and module.in_features >= LEAST_LINEAR_WIDTH:
            if form.weight_bits:
                use_int_mm(module, form.weight_bits)
            elif form.kernel == "oneDNN":
                use_onednn(module, form.compiled)
    return model


def prepare(workload: Workload, form: Form) -> tuple[Work, Tensor]:
    """Returns the work and the result of its first run, which compiles it and warms it up. Compiled
    work holds its packed weights until `release_compiled`."""
    model, dtype, call = convert(workload, form), getattr(torch, form.dtype), workload.call
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in workload.inputs]
    if form.compiled:
        options = {
            "max_autotune": form.kernel == "autotuned",
            "max_autotune_report_choices_stats": False,
            "autotune_num_choices_displayed": 0,
        }
        call = torch.compile(call, dynamic=False, options=options, isolate_recompiles=True)

    def work() -> Tensor:
        with torch.inference_mode():
            return call(model, *inputs)

    # Freezing makes the weights constants, which Inductor then packs for its kernels.
    with torch._inductor.config.patch(freezing=True):
        return work, work()


def release_compiled() -> None:
    """Ends all compiled work. Inductor keeps frozen weights in modules that it never unloads."""
    torch.compiler.reset()
    for module in PyCodeCache.modules:
        sys.modules.pop(module.__name__, None)
    PyCodeCache.cache_clear()
    gc.collect()


class Unusable(Exception):
    """Its text is a predicate, such as "is off by 0.1"."""


def attempt(workload: Workload, form: Form, reference: Tensor) -> tuple[Work, float]:
    """Returns the work, warmed up, and its error."""
    try:
        work, result = prepare(workload, form)
    except RuntimeError as failure:
        first_line = str(failure).strip().partition("\n")[0]
        raise Unusable(f"fails: {first_line}") from failure
    error, limit = relative_error(result, reference), LIMITS[form.arithmetic]
    if not error <= limit:
        raise Unusable(f"is off by {error:.2g}, where the limit is {limit:g}")
    return work, error
