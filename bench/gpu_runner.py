"""Running the commands of gpu_check.py inside time limits, and judging what they print."""

import contextlib
import ctypes
import importlib.util
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parent.parent
KEPT_CHARACTERS = 20_000


@dataclass
class Run:
    """One command. The report lists these under `parts`."""

    name: str
    command: list[str]
    result: str = "failed"  # or "passed" or "skipped"
    detail: str = ""
    exit_status: int | None = None
    wall_s: float = 0
    output: str = ""
    report: Any = None

    def skip(self, why: str) -> "Run":
        self.result, self.detail = "skipped", why
        return self


# Is given a run that ended with the wanted status. It raises if the run has not passed.
Judge = Callable[[Run], None]


def parse(text: str) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"the report holds {constant}")

    return json.loads(text, parse_constant=refuse)


def on_simulator() -> bool:
    """Asks the driver that ditfuse will load, so that no option can mislabel a report."""
    folders = filter(None, os.environ.get("DITFUSE_CUDA_LIBS", "").split(":"))
    for path in [*(f"{folder}/libcuda.so.1" for folder in folders), "libcuda.so.1"]:
        with contextlib.suppress(OSError):
            return hasattr(ctypes.CDLL(path), "gpusim_fail")
    return False


def library_folders() -> list[str]:
    """Those of the NVIDIA libraries that came with PyTorch."""
    package = importlib.util.find_spec("nvidia")
    roots = (package.submodule_search_locations or []) if package else []
    return [str(folder) for root in roots for folder in sorted(Path(root).glob("*/lib"))]


class Runner:
    """Every command shares one kernel cache. Several threads may run commands at once."""

    def __init__(self, work: Path) -> None:
        self.deadline = 0.0
        self.running: set[int] = set()
        folders = [os.environ.get("DITFUSE_CUDA_LIBS"), *library_folders()]
        self.environment = os.environ | {
            "DITFUSE_SOURCE_DIR": str(REPOSITORY),
            "DITFUSE_CACHE_DIR": str(work / "cache"),
            "DITFUSE_CUDA_LIBS": ":".join(filter(None, folders)),
        }

    def stop(self, group: int) -> None:
        self.running.discard(group)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)

    def interrupt(self, *_: object) -> None:
        """The commands have sessions of their own, which the terminal's signals do not reach."""
        self.deadline = 0
        for group in list(self.running):
            self.stop(group)
        raise SystemExit(130)

    def execute(self, run: Run, limit: float) -> None:
        """At the limit, the command's children are killed with it."""
        start = time.monotonic()
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            process = subprocess.Popen(
                run.command,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=self.environment,
                start_new_session=True,
            )
            self.running.add(process.pid)
            try:
                run.exit_status = process.wait(limit)
            except subprocess.TimeoutExpired:
                run.detail = f"stopped at its limit of {limit:.0f} s"
            self.stop(process.pid)
            # A process that is stuck in the driver may outlast even SIGKILL.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)
            out.seek(0)
            err.seek(0)
            stdout, stderr = (file.read().decode(errors="replace") for file in (out, err))
        run.wall_s = round(time.monotonic() - start, 1)
        with contextlib.suppress(ValueError):
            run.report = parse(stdout)
        kept = [stderr] if run.report is not None else [stdout, stderr]
        run.output = "".join(text[-KEPT_CHARACTERS:] for text in kept)

    def run(self, run: Run, judge: Judge | None = None, share: float = 1, status: int = 0) -> Run:
        """It may take that `share` of the time that is left, and must exit with `status`."""
        limit = share * (self.deadline - time.monotonic())
        if run.result == "skipped":
            return run
        if limit <= 0:
            run.detail = "not run: the time was used up"
            return run
        try:
            self.execute(run, limit)
            if run.exit_status == status:
                if judge:
                    judge(run)
                run.result = "passed"
            elif run.exit_status is not None:
                last = "".join(run.output.strip().splitlines()[-1:])
                run.detail = f"exit status {run.exit_status}: {last}"
        except (OSError, ValueError, LookupError, TypeError) as error:
            run.detail = f"{type(error).__name__}: {error}"
        return run
