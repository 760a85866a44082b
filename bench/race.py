"""Times ditfuse beside each of a peer's forms that may be the fastest, and reports on them."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import probes
import torch
from forms import (
    REFERENCE,
    Arithmetic,
    Form,
    Unusable,
    Workload,
    attempt,
    prepare,
    release_compiled,
)
from harness import (
    Bench,
    Contender,
    keep_freed_memory,
    print_header,
    print_row,
    require_close,
    seconds_of,
    speedup,
)
from safetensors.torch import load_file

BF16_LIMIT = 0.015
TITLES = ("Work", "ditfuse with", "Against", "Peer, s", "ditfuse, s", "Speed-up")
Line = tuple[str, ...]
# Runs ditfuse with a precision, leaves `out` in a file, and returns the seconds.
Ours = Callable[[str, Path], float]


@dataclass(frozen=True)
class Race:
    title: str
    reference: torch.Tensor  # from eager float32
    theirs: dict[Form, list[float]]
    ours: dict[str, list[float]]

    def fastest(self, least_exact: Arithmetic) -> Form:
        seconds = {form: median(samples) for form, samples in self.theirs.items()}
        return probes.fastest(seconds, least_exact)

    def line(self, name: str, form: Form) -> Line:
        theirs, ours = self.theirs[form], self.ours[name]
        seconds = (f"{median(each):.3f}" for each in (theirs, ours))
        return (self.title, name, str(form), *seconds, speedup(theirs, ours))


def print_forms(race: Race, errors: dict[Form, float], reasons: dict[Form, str]) -> None:
    print_header(f"The peer's form, for {race.title}", "Seconds", "Error", "Outcome")
    winners = {race.fastest(each): each for each in reversed(probes.BY_EXACTNESS)}
    for form, samples in race.theirs.items():
        outcome = f"the fastest in {winners[form]}" if form in winners else ""
        outcome = "the fastest" if form == race.fastest("int8") else outcome
        print_row(form, f"{median(samples):.3f}", f"{errors[form]:.1e}", outcome)
    for form, reason in reasons.items():
        print_row(form, "", "", f"ruled out: {reason}")
    print(flush=True)


def time_forms(
    bench: Bench,
    title: str,
    workload: Workload,
    forms: Sequence[Form],
    reasons: dict[Form, str],
    ours: Mapping[str, Contender],
    repeats: int,
) -> Race:
    eager, reference = prepare(workload, REFERENCE)
    works, errors = {}, {}
    for form in (form for form in forms if form not in reasons):
        try:
            ready = (eager, 0.0) if form == REFERENCE else attempt(workload, form, reference)
            works[form], errors[form] = ready
        except Unusable as failure:
            reasons[form] = f"it {failure}"
    if not any(form.arithmetic == "float32" for form in works):
        works[REFERENCE], errors[REFERENCE] = eager, 0.0
        del reasons[REFERENCE]
    theirs = {str(form): partial(seconds_of, work) for form, work in works.items()}
    samples = bench.interleave({**theirs, **ours}, repeats)
    race = Race(
        title, reference, {f: samples[str(f)] for f in works}, {n: samples[n] for n in ours}
    )
    print_forms(race, errors, reasons)
    return race


def run_race(
    bench: Bench,
    title: str,
    workload: Workload,
    probe: probes.Probe,
    ours: Mapping[str, Contender],
    repeats: int = 1,
    left_out: Mapping[Form, str] | None = None,
) -> Race:
    """`left_out` gives reasons not to run forms that the probe allows."""
    keep_freed_memory()
    reasons = {**(left_out or {}), **probes.ruled_out(probe)}
    ours = {} if bench.peers_only else ours
    race = time_forms(bench, title, workload, probe.forms, reasons, ours, repeats)
    release_compiled()
    return race


def stage(bench: Bench, name: str, folder: Path) -> Ours:
    """A stage of time_stage.c, on the folder's `model` and `in`."""
    return lambda precision, out: bench.stage(name, folder / "model", folder / "in", out, precision)


def compare_precisions(
    bench: Bench,
    title: str,
    workload: Workload,
    probe: probes.Probe,
    ours: Ours,
    *,
    always_f32: bool = False,
    f32_limit: float = 5e-5,
    repeats: int = 1,
) -> list[Line]:
    """`auto` against the fastest form and then, unless it is the same, `f32` against float32."""
    in_bf16 = bench.auto_is_bf16 and not always_f32
    limits = {"auto": BF16_LIMIT, "f32": f32_limit} if in_bf16 else {"auto": f32_limit}
    if bench.peers_only:
        run_race(bench, title, workload, probe, {}, repeats)
        return []
    with tempfile.TemporaryDirectory() as folder:
        contenders = {name: partial(ours, name, Path(folder) / name) for name in limits}
        for contender in contenders.values():
            contender()  # builds its kernels
        race = run_race(bench, title, workload, probe, contenders, repeats)
        for name, limit in limits.items():
            result = load_file(Path(folder) / name)["out"]
            require_close(f"{title}, {name}", result, race.reference, limit)
    first = ("auto", race.fastest("bfloat16"))
    second = ("f32" if in_bf16 else "auto", race.fastest("float32"))
    return [race.line(*pair) for pair in dict.fromkeys([first, second])]


def print_results(lines: Sequence[Line], titles: Sequence[str] = TITLES) -> None:
    if lines:
        print_header(*titles)
    for line in lines:
        print_row(*line)
