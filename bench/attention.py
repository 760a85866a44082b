"""Exact attention against PyTorch's scaled_dot_product_attention, and the fast modes against it."""

import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import probes
import torch
from forms import Workload
from harness import Bench, Contender, print_header, print_row, require_close, speedup
from race import Line, compare_precisions, print_results
from safetensors.torch import load_file, save_file


def run_rows(bench: Bench, rows: int, folder: Path) -> list[Line]:
    torch.manual_seed(0)
    inputs = {name: torch.randn(rows, 56, 128) for name in "qkv"}
    source = folder / "qkv.safetensors"
    save_file(inputs, source)
    # PyTorch gets the layout and the type that suit it, outside the timing; ditfuse reads the file.
    attend = torch.nn.functional.scaled_dot_product_attention
    workload = Workload(
        torch.nn.Module(),
        lambda _, q, k, v: attend(q, k, v)[0].transpose(0, 1),
        tuple(t.transpose(0, 1).contiguous()[None] for t in inputs.values()),
    )

    def run_ours(precision: str, result: Path) -> float:
        files = ("--input", source, "-o", result)
        report = bench.ditfuse("op", "attention", *files, "--precision", precision)
        return float(report["kernel_s"])

    return compare_precisions(
        bench, f"{rows} rows", workload, probes.ATTENTION, run_ours, f32_limit=2e-5, repeats=3
    )


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as folder:
        lines = [line for rows in (1024, 4196) for line in run_rows(bench, rows, Path(folder))]
    print_results(lines)


def run_fast(bench: Bench) -> None:
    """Each call is whole: means, quantising, routing and the main loop."""
    torch.manual_seed(0)
    reports: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "qkv.safetensors"
        save_file({name: torch.randn(16384, 4, 128) for name in "qkv"}, source)

        def contender(mode: str) -> Contender:
            # On Gaussian input this threshold keeps a fifth of the blocks.
            options = ("--attention", mode, *(("--sparse-tau", "0.85") if "sol" in mode else ()))
            files = ("--input", source, "-o", Path(folder) / mode)

            def once() -> float:
                reports[mode] = bench.ditfuse("op", "attention", *files, *options)
                return float(reports[mode]["kernel_s"])

            return once

        modes = ("exact", "sage2", "int8", "sol", "sol-int8")
        samples = bench.interleave({mode: contender(mode) for mode in modes}, repeats=2)
        out = {mode: load_file(Path(folder) / mode)["out"] for mode in modes}

    # Gaussian keys have no structure for Sol to find, so only its two forms are held together.
    references = {"sage2": ("exact", 0.045), "int8": ("exact", 0.02), "sol-int8": ("sol", 0.06)}
    print_header("Mode", "Seconds", "Speed-up", "Density", "Relative L2 error")
    for mode, seconds in samples.items():
        error = ""
        if mode in references:
            against, limit = references[mode]
            error = f"{require_close(mode, out[mode], out[against], limit):.4f} against {against}"
        density = f"{reports[mode].get('density', 1):.3f}"
        print_row(
            mode, f"{median(seconds):.2f}", speedup(samples["exact"], seconds), density, error
        )
