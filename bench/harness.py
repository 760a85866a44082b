"""Interleaved timing of ditfuse and its peers on the same cores."""

import ctypes
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

# Does the work once and returns the seconds that count.
Contender = Callable[[], float]


class Bench:
    def __init__(self, build: Path, rounds: int, peers_only: bool) -> None:
        self.build = build
        self.rounds = rounds
        self.peers_only = peers_only
        tiny = self.ditfuse("profile", "block", "--preset", "tiny", "--rows", "48")
        self.environment: dict[str, Any] = tiny["environment"]
        self.auto_is_bf16 = "bf16_operations_per_s" in tiny["ceilings"]
        torch.set_num_threads(self.environment["threads"])

    def describe(self) -> str:
        e = self.environment
        return (
            f"ditfuse {e['version']} and torch {torch.__version__} on {e['device_name']} "
            f"({e['instruction_set']}), {e['threads']} threads; random weights"
        )

    def ditfuse(self, *arguments: str | Path) -> dict[str, Any]:
        """Runs a command and returns its report."""
        command = [self.build / "ditfuse", *arguments, "--device", "cpu", "-q", "--json", "-"]
        report: dict[str, Any] = json.loads(subprocess.check_output(command))
        return report

    def stage(self, name: str, model: Path, source: Path, result: Path, precision: str) -> float:
        """Runs a stage of time_stage.c in a new process, and returns its seconds."""
        arguments: list[str | Path] = [name, model, source, result, precision]
        output = subprocess.check_output([self.build / "time_stage", *arguments])
        return float(json.loads(output)["seconds"])

    def interleave(
        self, contenders: Mapping[str, Contender], repeats: int = 1
    ) -> dict[str, list[float]]:
        """Runs each contender once a round; every other round goes in reverse order."""
        samples: dict[str, list[float]] = {name: [] for name in contenders}
        for index in range(self.rounds * repeats):
            for name in reversed(list(contenders)) if index % 2 else contenders:
                samples[name].append(contenders[name]())
        return samples


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def timed(work: Callable[[], object]) -> Contender:
    """Warms `work` up once, and returns it as a contender."""
    work()
    return lambda: seconds_of(work)


def timed_briefly(work: Callable[[], object]) -> Contender:
    """For short work: the median of a few runs, once the last contender's threads rest."""
    once = timed(work)

    def contender() -> float:
        time.sleep(0.05)
        return statistics.median(once() for _ in range(5))

    return contender


def copying(size: int, threads: int) -> Contender:
    """Moves `size` bytes, half read and half written, with memcpy on every thread."""
    sources, targets = np.ones((2, threads, size // 2 // threads), np.uint8)
    pool = ThreadPoolExecutor(threads)
    return timed_briefly(lambda: list(pool.map(np.copyto, targets, sources)))


def keep_freed_memory() -> None:
    """Lets PyTorch reuse its results' pages, as ditfuse and MLX do, or it would be timed on page
    faults. It lasts for the rest of the process."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(mmap_max, 0)
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)


def speedup(peer: Sequence[float], ours: Sequence[float]) -> str:
    """The median and the range of the rounds' ratios."""
    ratios = [p / o for p, o in zip(peer, ours, strict=True)]
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"


def relative_error(got: Any, want: Any) -> float:
    got, want = torch.as_tensor(got).double(), torch.as_tensor(want).double()
    return float((got - want).norm() / want.norm())


def require_close(what: str, got: Any, want: Any, limit: float) -> float:
    """Returns the relative L2 error. A wrong result has no speed, and NaN fails."""
    error = relative_error(got, want)
    if not error <= limit:
        raise SystemExit(f"{what}: relative error {error:.3g} exceeds {limit:g}")
    return error


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|" + "---|" * len(titles), flush=True)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)
