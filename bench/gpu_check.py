"""Checks and times the CUDA back end on this host, and writes one report.

Under scripts/gpusim it rehearses, and reports no GPU timings. See docs/gpu-check.md."""

import argparse
import math
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from gpu_parts import PARTS, Parts
from gpu_report import MARK_STEPS, Report
from gpu_runner import REPOSITORY, Runner, on_simulator


def part_list(text: str) -> list[str]:
    names = text.split(",")
    for name in names:
        if name not in PARTS:
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(PARTS)}")
    return [name for name in PARTS if name in names]


def parse_arguments() -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    add = parser.add_argument
    add("--only", type=part_list, default=list(PARTS), metavar="PARTS", help=",".join(PARTS))
    add("--dist", type=Path, default=REPOSITORY / "build-dist/ditfuse/bin", help="its programs")
    add("--report", type=Path, default=Path("gpu-check.json"))
    add("--work", type=Path, help="keeps the kernel cache and the random weights for a later run")
    add("--seconds", type=float, default=math.inf, help="the limit for the whole check")
    add("--clip-steps", type=int, default=MARK_STEPS, help="fewer let a slow card finish the clip")
    args = parser.parse_args()
    for name in ("ditfuse", "ditfuse-cuda-tests"):
        if not os.access(args.dist / name, os.X_OK):
            parser.error(f"{args.dist / name} is missing; run `make dist`, or give --dist")
    if not args.seconds > 0:
        parser.error("--seconds must be a positive number")
    return parser, args


def check(args: argparse.Namespace, work: Path, report: Report) -> None:
    end = time.monotonic() + args.seconds
    runner = Runner(work)
    signal.signal(signal.SIGINT, runner.interrupt)
    signal.signal(signal.SIGTERM, runner.interrupt)
    parts = Parts(args.dist.resolve(), work, runner, report, args.clip_steps)
    for name in args.only:
        run, limit = PARTS[name]
        start = time.monotonic()
        runner.deadline = min(start + limit, end)
        run(parts)
        report.seconds[name] = round(time.monotonic() - start, 1)


def main() -> int:
    parser, args = parse_arguments()
    report = Report(args.report, on_simulator(), args.only)
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        work = (args.work or Path(scratch)).resolve()
        try:
            work.mkdir(parents=True, exist_ok=True)
            report.save(finished=False)
        except OSError as error:
            parser.error(f"cannot write {error.filename}: {error.strerror}")
        check(args, work, report)
    report.save(finished=True)
    report.print_summary()
    return 1 if report.failures() else 0


if __name__ == "__main__":
    sys.exit(main())
