"""Every weight format's linear against our BF16 one and ggml's, and what a LoRA adds to a block."""

import subprocess
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import ggml
import torch
from block import ditfuse_block
from harness import Bench, Contender, print_header, print_row, require_close, speedup
from safetensors.torch import save_file

ROWS = 1024
SHAPES = {"attn.qkv_proj": (21504, 5376), "mlp.fc2": (5376, 14336)}  # the widest K, and a usual one
OTHER_SHAPES = {"attn.out_proj": (5376, 7168), "mlp.fc1": (28672, 5376)}
PRECISIONS = ("auto", "int8")  # the default, and with quantised activations as in ggml
FORMATS = [
    *("bf16", "int8", "nvfp4", "fp8", "fp8-e5m2", "mxfp8", "w4a4", "w4a8", "w6a8", "nf4", "mlx"),
    *("fp8-block", "quanto-int8"),
    *(name for name in ggml.TYPES if name != "nvfp4"),
]


def ours(bench: Bench, name: str, folder: Path) -> dict[str, Contender]:
    """By precision."""
    for layer, shape in SHAPES.items():
        path = folder / f"{layer}.{name}"
        subprocess.run([bench.build / "make_layer", name, *map(str, shape), path], check=True)

    def once(layer: str, precision: str) -> float:
        files = ("--weights", folder / f"{layer}.{name}", "--input", folder / layer)
        report = bench.ditfuse("op", "linear", *files, "-o", "/dev/null", "--precision", precision)
        return float(report["kernel_s"])

    def contender(precision: str) -> Contender:
        return lambda: sum(once(layer, precision) for layer in SHAPES)

    return {precision: contender(precision) for precision in PRECISIONS}


def theirs(bench: Bench, library: Any, name: str, inputs: dict[str, Any]) -> dict[str, Contender]:
    """By buffer type, for each that takes the format."""

    def once(layer: str, buffer_type: int) -> float:
        x, rows = inputs[layer], torch.randn(128, SHAPES[layer][1])
        outputs, threads = SHAPES[layer][0], bench.environment["threads"]
        seconds, y = ggml.multiply(
            library, name, buffer_type, rows.numpy(), outputs, x.numpy(), threads
        )
        require_close(f"ggml's {name}", y[:, -128:], x @ rows.T, 0.4)  # Q2_K is off by a third
        return seconds

    def contender(buffer_type: int) -> Contender:
        return lambda: sum(once(layer, buffer_type) for layer in SHAPES)

    return {
        label: contender(each)
        for label, each in ggml.buffer_types(library).items()
        if all(ggml.supports(library, name, each, ROWS, *shape) for shape in SHAPES.values())
    }


def print_format(name: str, samples: dict[str, list[float]], buffers: list[str]) -> None:
    auto, int8 = (samples[f"{name} {precision}"] for precision in PRECISIONS)
    cells = [f"{median(auto):.2f}", speedup(samples["bf16 auto"], auto), f"{median(int8):.2f}"]
    if not buffers:
        print_row(name, *cells, "", "", "", "")
        return
    fastest = min(buffers, key=lambda buffer: median(samples[f"{name} {buffer}"]))
    peer = samples[f"{name} {fastest}"]
    chosen = fastest + (f" (of {', '.join(buffers)})" if len(buffers) > 1 else "")
    print_row(name, *cells, f"{median(peer):.2f}", chosen, speedup(peer, auto), speedup(peer, int8))


def run(bench: Bench) -> None:
    library = ggml.load(bench.build / "ggml-native/lib")
    print(f"ggml: {ggml.describe(library)}\n", flush=True)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        folder, contenders, buffers = Path(name), {}, {}
        inputs = {layer: torch.randn(ROWS, k) for layer, (_, k) in SHAPES.items()}
        for layer, x in inputs.items():
            save_file({"x": x}, folder / layer)
        for each in FORMATS:
            peers = theirs(bench, library, each, inputs) if each in ggml.TYPES else {}
            buffers[each] = list(peers)
            for label, contender in (ours(bench, each, folder) | peers).items():
                contenders[f"{each} {label}"] = contender
        samples = bench.interleave(contenders)
    own = ("auto, s", "Against BF16 weights", "int8, s")
    peer = ("ggml, s", "ggml's fastest buffer type", "auto against ggml", "int8 against ggml")
    print_header("Format", *own, *peer)
    for each in FORMATS:
        print_format(each, samples, buffers[each])


def lora_cost(bench: Bench, *options: str) -> Contender:
    """Not seconds: the `lora` stage's time over that of all the block's other stages."""

    def contender() -> float:
        report = bench.ditfuse("profile", "block", *options, "--warmup", "0", "--iterations", "1")
        stages = {
            name: float(timing["p50_s"])
            for name, timing in report["timings"].items()
            if name != "block_total" and not name.startswith("linear.")  # those are parts
        }
        return stages.pop("lora") / sum(stages.values())

    return contender


def run_lora(bench: Bench) -> None:
    """The adapter has the Turbo LoRA's ranks: 128, and three times that on qkv."""
    torch.manual_seed(0)
    tensors = {}
    for layer, (n, k) in (SHAPES | OTHER_SHAPES).items():
        rank = 384 if "qkv" in layer else 128
        tensors[f"blocks.0.{layer}.lora_A.weight"] = (torch.randn(rank, k) / k).bfloat16()
        tensors[f"blocks.0.{layer}.lora_B.weight"] = (torch.randn(n, rank) / rank).bfloat16()
    print_header(
        "Weights, precision",
        "Without, s",
        "With, s",
        "Time with over time without",
        "Added, by the profile",
    )
    with tempfile.NamedTemporaryFile() as file:
        save_file(tensors, file.name)
        for weights, precision in [("nvfp4", "auto"), ("int8-convrot", "native")]:
            options = ("--rows", str(ROWS), "--format", weights, "--precision", precision)
            without, adapted = bench.interleave(
                {
                    "without": ditfuse_block(bench, [], *options),
                    "with": ditfuse_block(bench, [], *options, "--lora", file.name),
                },
                repeats=3,  # the difference is smaller than one round's noise
            ).values()
            seconds = (f"{median(each):.2f}" for each in (without, adapted))
            cost = lora_cost(bench, *options, "--lora", file.name)
            added = median(cost() for _ in range(bench.rounds))
            print_row(
                f"{weights}, {precision}", *seconds, speedup(adapted, without), f"{added:.1%}"
            )
