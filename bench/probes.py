"""Rules out a peer's hopeless forms by timing a small piece of its main operation in each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import torch
from forms import (
    FLOAT_FORMS,
    INT8_FORMS,
    REFERENCE,
    Arithmetic,
    Form,
    Unusable,
    Work,
    Workload,
    attempt,
    prepare,
    release_compiled,
)
from harness import seconds_of

LEAST_SECONDS = 0.01  # of eager float32, so that starting threads does not decide
HOPELESS = 2  # times a rival's time
WORTH_A_KERNEL = 0.95  # of the time with PyTorch's own choice
RUNS = 9
SECONDS_A_FORM = 1  # after which it is not run again
BY_EXACTNESS: tuple[Arithmetic, ...] = ("float32", "bfloat16", "int8")


@dataclass(frozen=True)
class Probe:
    make: Callable[[int], Workload]  # of a size that is proportional to the argument
    forms: tuple[Form, ...]  # each after those that it builds on


def layer(module: torch.nn.Module, *shape: int) -> Workload:
    model = torch.nn.Sequential(module).eval().requires_grad_(False)
    return Workload(model, lambda model, x: model(x), (torch.randn(shape),))


def linear(size: int) -> Workload:
    return layer(torch.nn.Linear(2048, 2048, bias=False), 256 * size, 2048)


def attention(size: int) -> Workload:
    attend = torch.nn.functional.scaled_dot_product_attention
    inputs = torch.randn(3, 1, 2 * size, 1024, 128).unbind()
    return Workload(torch.nn.Module(), lambda _, q, k, v: attend(q, k, v), inputs)


WITHOUT_LINEARS = tuple(form for form in FLOAT_FORMS if not form.kernel)
LINEAR = Probe(linear, tuple(FLOAT_FORMS))
QUANTISED_LINEAR = Probe(linear, (*FLOAT_FORMS, *INT8_FORMS))
ATTENTION = Probe(attention, WITHOUT_LINEARS)
CONVOLUTION_1D = Probe(
    lambda size: layer(torch.nn.Conv1d(256, 256, 7), 2, 256, 512 * size), WITHOUT_LINEARS
)
CONVOLUTION_3D = Probe(
    lambda size: layer(torch.nn.Conv3d(128, 128, 3), 1, 128, 3, 16 * size, 66), WITHOUT_LINEARS
)


def large_enough(probe: Probe) -> Workload:
    size = 1
    while True:
        workload = probe.make(size)
        if least_seconds({REFERENCE: prepare(workload, REFERENCE)[0]})[REFERENCE] >= LEAST_SECONDS:
            return workload
        size *= 2


def least_seconds(works: dict[Form, Work]) -> dict[Form, float]:
    samples: dict[Form, list[float]] = {form: [] for form in works}
    for _ in range(RUNS):
        for form, work in works.items():
            if sum(samples[form]) < SECONDS_A_FORM:
                samples[form].append(seconds_of(work))
    return {form: min(each) for form, each in samples.items()}


def fastest(seconds: dict[Form, float], least_exact: Arithmetic) -> Form:
    among = BY_EXACTNESS[: BY_EXACTNESS.index(least_exact) + 1]
    return min((form for form in seconds if form.arithmetic in among), key=seconds.__getitem__)


def objection(form: Form, seconds: dict[Form, float]) -> str | None:
    """A form's rivals are those that are at least as exact. `seconds` has only right results."""
    rival, plain = fastest(seconds, form.arithmetic), replace(form, kernel=None)
    if seconds[form] > HOPELESS * seconds[rival]:
        return f"takes {seconds[form] / seconds[rival]:.1f} times as long as {rival}"
    if form.kernel and plain in seconds and seconds[form] > WORTH_A_KERNEL * seconds[plain]:
        return f"takes {seconds[form] / seconds[plain]:.2f} times as long as {plain}"
    return None


def reason_not_to_try(form: Form, seconds: dict[Form, float]) -> str | None:
    """A form that builds on a hopeless one can take minutes even to probe."""
    if form.weight_bits == 7 and replace(form, weight_bits=8) in seconds:
        return "it is right with 8-bit weights too"
    if form.kernel == "autotuned":
        base = replace(form, kernel=None)
    elif form.weight_bits and form.dtype == "bfloat16":
        base = replace(form, weight_bits=None)
    else:
        return None
    return None if base in seconds and not objection(base, seconds) else f"it builds on {base}"


@cache
def ruled_out(probe: Probe) -> dict[Form, str]:
    """Returns the reasons. It ends all compiled work."""
    torch.manual_seed(0)
    workload = large_enough(probe)
    reference = prepare(workload, REFERENCE)[1]
    reasons: dict[Form, str] = {}
    works: dict[Form, Work] = {}
    seconds: dict[Form, float] = {}
    for form in probe.forms:
        if reason := reason_not_to_try(form, seconds):
            reasons[form] = reason
            continue
        try:
            works[form] = attempt(workload, form, reference)[0]
        except Unusable as failure:
            reasons[form] = f"its probe {failure}"
            continue
        seconds |= least_seconds({form: works[form]})
    # Close ones are decided in turns, so that the machine's drift falls on all of them.
    again = least_seconds({f: work for f, work in works.items() if seconds[f] < SECONDS_A_FORM})
    seconds |= {form: min(seconds[form], each) for form, each in again.items()}
    release_compiled()
    reasons |= {f: f"its probe {why}" for f in seconds if (why := objection(f, seconds))}
    return {form: reasons[form] for form in probe.forms if form in reasons}
