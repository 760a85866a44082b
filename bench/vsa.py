"""VSA at sparsity 0.9 against our exact attention, on the rows of a clip."""

import math
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from harness import Bench, print_header, print_row, require_close, speedup
from safetensors.torch import load_file, save_file

# 992x512 and 107 frames, with a prompt that makes it 16,384 rows. Each kind has short tiles.
TEXT, AUDIO, GRID = 156, 356, (32, 16, 31)
SPARSITY = 0.9
CHECKED_ROWS = torch.arange(0, 16384, 127)


def by_formulas(inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    """The checked rows of the result."""
    q, k, v, gate = (inputs[name].transpose(0, 1) for name in ("q", "k", "v", "gate"))
    boxes = torch.cartesian_prod(*map(torch.arange, GRID)) // 4
    parts = (torch.arange(TEXT) // 64, torch.arange(AUDIO) // 64)
    tile_of = torch.cat((parts[0], parts[0][-1] + 1 + parts[1]))
    prefix = int(tile_of[-1]) + 1
    tile_of = torch.cat((tile_of, prefix + boxes.unique(dim=0, return_inverse=True)[1]))
    q_means, k_means, v_means = (
        torch.stack([x[:, tile_of == tile].mean(1) for tile in tile_of.unique()], 1)
        for x in (q, k, v)
    )
    scores = q_means[:, tile_of[CHECKED_ROWS]] @ k_means.mT / math.sqrt(128)
    rivals = scores[..., prefix:]
    keep = scores >= rivals.topk(math.ceil((1 - SPARSITY) * rivals.shape[-1])).values[..., -1:]
    keep[..., :prefix] = keep[:, CHECKED_ROWS < TEXT + AUDIO] = True
    attend = torch.nn.functional.scaled_dot_product_attention
    fine = attend(q[:, CHECKED_ROWS], k, v, keep[..., tile_of])
    return (fine + gate[:, CHECKED_ROWS] * (scores.softmax(-1) @ v_means)).transpose(0, 1)


def run(bench: Bench) -> None:
    """Each call is whole: tiling, means, selection, the main loop, the coarse term and the gate.

    A first call also pays for its workspace's pages. In a clip, all but one are later calls.
    """
    torch.manual_seed(0)
    inputs = {name: torch.randn(16384, 4, 128) for name in ("q", "k", "v", "gate")}
    parts = torch.tensor([(0, 0, TEXT), (0, 0, AUDIO), GRID], dtype=torch.int32)
    limits = {"vsa": 0.005 if bench.auto_is_bf16 else 2e-5, "vsa-int8": 0.02}
    modes = ("exact", *limits)
    density: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "qkv.safetensors"
        save_file(inputs | {"parts": parts}, source)

        def report(mode: str, *command: str | Path) -> dict[str, Any]:
            sparsity = ("--vsa-sparsity", str(SPARSITY)) if mode in limits else ()
            return bench.ditfuse(*command, "--input", source, "--attention", mode, *sparsity)

        def first_call(mode: str) -> float:
            done = report(mode, "op", "attention", "-o", Path(folder) / mode)
            density[mode] = done.get("density", 1)
            return float(done["kernel_s"])

        def later_call(mode: str) -> float:
            done = report(mode, "profile", "attention", "--skip-tail-study", "--iterations", "1")
            return float(done["timings"]["attention_total"]["p50_s"])

        first, later = (
            bench.interleave({mode: partial(call, mode) for mode in modes})
            for call in (first_call, later_call)
        )
        out = {mode: load_file(Path(folder) / mode)["out"][CHECKED_ROWS] for mode in limits}

    want = by_formulas(inputs)
    errors = {m: f"{require_close(m, out[m], want, limit):.2g}" for m, limit in limits.items()}
    print_header("Mode", "Seconds", "Speed-up", "In a first call", "Density", "Relative L2 error")
    for mode in modes:
        gains = (speedup(s["exact"], s[mode]) if mode in limits else "" for s in (later, first))
        seconds = f"{median(later[mode]):.2f}"
        print_row(mode, seconds, *gains, f"{density[mode]:.3f}", errors.get(mode, ""))
