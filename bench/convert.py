"""`convert` on real-width blocks: its speed and memory, and what upstream reads from its files."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from comfy_kitchen.tensor import TensorCoreFP8Layout, TensorCoreNVFP4Layout, TensorWiseINT8Layout
from harness import Bench, print_header, print_row, require_close
from safetensors.torch import load_file, save_file

LAYER = "blocks.1.attn.out_proj"


def read_back(tensors: dict[str, Any]) -> Any:
    """The layer as comfy-kitchen decodes it."""
    codes = tensors[f"{LAYER}.weight"]
    if f"{LAYER}.comfy_quant" not in tensors:
        return codes.float()
    options = json.loads(bytes(tensors[f"{LAYER}.comfy_quant"].tolist()))
    name, shape = options.pop("format"), tuple(codes.shape)
    options["scale"] = tensors[f"{LAYER}.weight_scale"]
    layout = TensorWiseINT8Layout if name == "int8_tensorwise" else TensorCoreFP8Layout
    if name == "nvfp4":
        layout, shape = TensorCoreNVFP4Layout, (shape[0], 2 * shape[1])
        options = {"scale": tensors[f"{LAYER}.weight_scale_2"], "block_scale": options["scale"]}
    params = layout.Params(orig_dtype=torch.float32, orig_shape=shape, **options)
    return layout.dequantize(codes, params)


def convert(bench: Bench, source: Path, result: Path, name: str) -> tuple[float, int]:
    """Returns the seconds and the peak of resident bytes, mapped files included."""
    words = [
        "convert",
        str(source),
        "-o",
        str(result),
        "--format",
        name,
        "-q",
        "--json",
        f"{result}.json",
    ]
    start = time.perf_counter()
    child = subprocess.Popen([bench.build / "ditfuse", *words], stdout=subprocess.DEVNULL)
    peak = 0
    # The kernel's own record would start from this process's size.
    while child.poll() is None:
        status = Path(f"/proc/{child.pid}/status").read_text().split()
        peak = 1024 * int(status[status.index("VmHWM:") + 1]) if "VmHWM:" in status else peak
        time.sleep(0.02)
    if child.returncode:
        raise SystemExit(f"convert to {name} failed")
    return time.perf_counter() - start, peak


def run(bench: Bench) -> None:
    print_header("Format", "GB read a second", "Peak memory", "Error", "comfy-kitchen's reading")
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder) / "source", Path(folder) / "result"
        words = ["synth", "-q", "--preset", "h3", "--blocks", "2", "-o", os.fspath(source)]
        subprocess.run([bench.build / "ditfuse", *words], check=True)
        weight = load_file(source)[f"{LAYER}.weight"].float()
        x = torch.eye(weight.shape[1])[::37].contiguous()
        save_file({"x": x}, f"{folder}/x")
        for name in ("bf16", "int8-convrot", "nvfp4", "fp8"):
            result.unlink(missing_ok=True)  # a model is never replaced
            seconds, peak = convert(bench, source, result, name)
            theirs = read_back(load_file(result))
            files = ("--weights", result, "--layer", LAYER, "--input", f"{folder}/x")
            bench.ditfuse("op", "linear", *files, "-o", f"{folder}/y", "--precision", "f32")
            apart = require_close(name, load_file(f"{folder}/y")["y"], x @ theirs.T, 1e-6)
            error = require_close(name, theirs, weight, 0.11)
            rate = f"{source.stat().st_size / seconds / 1e9:.2f}"
            print_row(
                name, rate, f"{peak / 2**20:.0f} MiB", f"{error:.4f}", f"{apart:.0e} from ours"
            )
