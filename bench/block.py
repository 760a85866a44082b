"""One real-width block: ditfuse against diffusers in its fastest forms."""

import math
from statistics import median
from typing import Any

import probes
import torch
from diffusers.models.transformers.transformer_minimax_h3 import (
    MiniMaxH3RotaryPosEmbed,
    MiniMaxH3TransformerBlock,
)
from forms import Arithmetic, Form, Workload
from harness import Bench, Contender, print_header, print_row, speedup
from race import TITLES, Line, Race, print_results, run_race

ROWS = (1024, 4196)
WIDTH = 5376
TEXT_ROWS = 100
# As in a pruned model. The full 2688 would charge diffusers for work that ditfuse does once a job.
TIME_DIM = 8
# A form gets no second try at the larger size if it lost by more than this factor at the smaller
# one, and a run would take more than so many seconds.
CLEAR_LOSS = 1.25
RETRY_SECONDS = 10
THREADS_A_GIB = 32  # of ditfuse's budget, which holds each thread's scratch
# The weights, the precision, and the least exact arithmetic that the peer may use.
LINES: list[tuple[str, str, Arithmetic]] = [
    ("bf16", "auto", "bfloat16"),
    ("int8-convrot", "auto", "bfloat16"),
    ("int8-convrot", "auto", "int8"),
    ("bf16", "int8", "bfloat16"),
    ("bf16", "int8", "int8"),
    ("bf16", "f32", "float32"),
]


def diffusers_block(block: Any, rows: int) -> Workload:
    # A small x leaves the result to the two branches, whose error it would otherwise hide.
    x, temb = torch.randn(1, rows, WIDTH) / 50, torch.randn(1, TIME_DIM)
    tags = (torch.arange(rows) < TEXT_ROWS).long()
    rope = MiniMaxH3RotaryPosEmbed()(torch.rand(rows, 3) * 32)
    return Workload(block, lambda model, *inputs: model(*inputs, rope), (x, temb, tags))


def ditfuse_block(bench: Bench, reports: list[dict[str, Any]], *options: str) -> Contender:
    """Keeps each run's report in `reports`."""

    def contender() -> float:
        once = ("--skip-stages", "--warmup", "1", "--iterations", "1")
        reports.append(bench.ditfuse("profile", "block", *options, *once))
        return float(reports[-1]["timings"]["block_total"]["p50_s"])

    return contender


def slow_losers(race: Race, growth: float) -> dict[Form, str]:
    def lost(form: Form) -> bool:
        seconds, best = (median(race.theirs[f]) for f in (form, race.fastest(form.arithmetic)))
        return seconds > CLEAR_LOSS * best and growth * seconds > RETRY_SECONDS

    return {form: f"it lost at {race.title}" for form in race.theirs if lost(form)}


def run_rows(
    bench: Bench, block: Any, rows: int, left_out: dict[Form, str]
) -> tuple[Race, list[Line]]:
    """Returns the table's rows too."""

    def name_of(weights: str, precision: str) -> str:
        same_as_auto = precision == "f32" and not bench.auto_is_bf16
        return f"{weights} weights, {'auto' if same_as_auto else precision}"

    budget = f"{math.ceil(bench.environment['threads'] / THREADS_A_GIB)}G"
    reports: dict[str, list[dict[str, Any]]] = {}
    contenders: dict[str, Contender] = {}
    for weights, precision, _ in LINES:
        if (name := name_of(weights, precision)) not in contenders:
            reports[name] = []
            options = ("--rows", str(rows), "--format", weights, "--precision", precision)
            contenders[name] = ditfuse_block(bench, reports[name], *options, "--max-memory", budget)
    workload, probe = diffusers_block(block, rows), probes.QUANTISED_LINEAR
    race = run_race(bench, f"{rows} rows", workload, probe, contenders, left_out=left_out)
    if bench.peers_only:
        return race, []

    every = [report for runs in reports.values() for report in runs]
    peak = max(report["ceilings"]["float_operations_per_s"] for report in every)
    operations = every[0]["timings"]["block_total"]["operations"]
    lines = []
    pairs = ((name_of(w, p), race.fastest(arithmetic)) for w, p, arithmetic in LINES)
    for name, form in dict.fromkeys(pairs):
        in_f32 = name == name_of("bf16", "f32")
        share = f"{operations / median(race.ours[name]) / peak:.0%}" if in_f32 else ""
        memory = max(report["memory"]["observed_bytes"] for report in reports[name])
        lines.append((*race.line(name, form), share, f"{memory / 2**20:.0f} MiB"))
    return race, lines


def run(bench: Bench) -> None:
    torch.manual_seed(0)
    block = MiniMaxH3TransformerBlock(WIDTH, 56, 128, 14336, TIME_DIM, 1e-5, 1e-5)
    block.eval().requires_grad_(False)
    small, large = ROWS
    race, first = run_rows(bench, block, small, {})
    _, second = run_rows(bench, block, large, slow_losers(race, large / small))
    print_results([*first, *second], (*TITLES, "Of FMA peak", "Memory"))


def run_generated(bench: Bench) -> None:
    """The compiler's regions alone against the default, with its composite kernels."""
    print_header("Rows", "Weights, precision", "Default, s", "Generated, s", "Generated's speed")
    for weights, precision in [("bf16", "auto"), ("nvfp4", "auto"), ("int8-convrot", "native")]:
        options = ("--rows", "1024", "--format", weights, "--precision", precision, "--fusion")
        contenders = {f: ditfuse_block(bench, [], *options, f) for f in ("on", "generated")}
        samples = bench.interleave(contenders, repeats=2)
        seconds = (f"{median(each):.2f}" for each in samples.values())
        print_row(1024, f"{weights}, {precision}", *seconds, speedup(*samples.values()))


def run_stages(bench: Bench) -> None:
    """Where a block's time goes, and whether the stages add up to the block timed without hooks."""
    print_header("Rows", "Block, s", "Stages over block", "Linears", "Attention", "All else")
    for rows in ROWS:
        options = ("--rows", str(rows), "--iterations", "5")
        timings = bench.ditfuse("profile", "block", *options)["timings"]
        whole = timings.pop("block_total")["p50_s"]
        stages = {name: t["p50_s"] for name, t in timings.items() if not name.startswith("linear.")}
        total, attention = sum(stages.values()), stages["attention_kernel"]
        linears = sum(s for name, s in stages.items() if "_proj" in name or "mlp_fc" in name)
        shares = (f"{s / total:.1%}" for s in (linears, attention, total - linears - attention))
        print_row(rows, f"{whole:.2f}", f"{total / whole:.3f}", *shares)
        if not abs(total / whole - 1) <= 0.05:
            raise SystemExit("the stages do not add up to the block")
