"""BF16 on the DiT's test cases: ditfuse's error, and that of diffusers in bfloat16."""

import importlib
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from diffusers import MiniMaxH3Transformer3DModel
from diffusers.utils import logging
from harness import Bench, print_header, print_row, relative_error, require_close
from race import BF16_LIMIT
from safetensors import safe_open
from safetensors.torch import load_file

FIXTURES = Path(__file__).resolve().parent.parent / "tests/fixtures"
REQUEST = ".request.safetensors"
F32_LIMIT = 2e-5


def with_diffusers(model: Any, request: Path) -> Any:
    """Through diffusers' pipeline, by the script that made the fixtures."""
    if str(FIXTURES / "scripts") not in sys.path:
        sys.path.append(str(FIXTURES / "scripts"))
    with safe_open(request, "pt") as file:
        seed = int(file.metadata()["noise_seed"])
    return importlib.import_module("reference").sample(model, load_file(request), seed)


def with_ditfuse(bench: Bench, model: Path, request: Path) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "out"
        files = ("--diffusion-model", model, "--request", request, "-o", result)
        bench.ditfuse("denoise", *files, "--steps", "4", "--precision", "bf16")
        return load_file(result)


def run(bench: Bench) -> None:
    cases = Path(os.environ.get("DITFUSE_TEST_CASES") or FIXTURES) / "dit"
    requests, model = sorted(cases.glob(f"*{REQUEST}")), cases / "diffusers"
    if not requests:
        raise SystemExit(f"accuracy: {cases} has no requests")
    logging.disable_progress_bar()
    exact, rounded = (
        MiniMaxH3Transformer3DModel.from_pretrained(model, torch_dtype=dtype).requires_grad_(False)
        for dtype in (torch.float32, torch.bfloat16)
    )
    print_header("Case", "Stream", "diffusers in bfloat16", "ditfuse in bf16")
    missed = []
    for request in requests:
        case = request.name.removesuffix(REQUEST)
        expected = load_file(cases / f"{case}.expected.safetensors")
        control = with_diffusers(exact, request)
        results = (with_diffusers(rounded, request), with_ditfuse(bench, model, request))
        for stream in (name for name in ("video", "audio") if name in expected):
            # Or a mistake in running diffusers would count as its error.
            require_close(f"{case} in float32", control[stream], expected[stream], F32_LIMIT)
            theirs, ours = (relative_error(each[stream], expected[stream]) for each in results)
            print_row(case, stream, f"{theirs:.3%}", f"{ours:.3%}")
            if not (ours <= BF16_LIMIT and ours <= theirs):
                missed.append(f"{case}'s {stream}")
    if missed:
        raise SystemExit(f"accuracy: over {BF16_LIMIT:.1%} or over diffusers: {', '.join(missed)}")
