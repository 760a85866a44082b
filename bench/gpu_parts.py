"""The parts of gpu_check.py: what each runs, and what counts as a pass."""

import filecmp
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_report import EXACT, FASTEST, INT8, MARK_ROWS, MARK_WARM_STEPS, PEER, Report
from gpu_runner import REPOSITORY, Judge, Run, Runner

ROWS = (MARK_ROWS, 15_499, 4_196)
SMALL_ROWS, SMALL_ATTENTION_ROWS = (70,), 330
CLIP, SMALL_CLIP = "-W 1344 -H 768 --frames 124", "-W 64 -H 64 --frames 5"
STREAMED_BLOCKS = 6
# Each process holds a context of about half a gigabyte.
MOST_PROCESSES = 12
EXIT_SKIPPED = 77

# On Gaussian q and k, this tau routes about as many blocks as 1.0 does with real weights.
SPARSE = "--sparse-tau 0.85"
MODES = {"sol-int8": SPARSE, "int8": "", "sage2": "", "sol": SPARSE, "exact": ""}
# These tile a video, so they take a clip's size. They do not stand for exact attention, so only
# their phases are compared.
TILED_MODES = ("vsa-int8", "vsa")
MOST_ERROR = {"sol-int8": 0.025, "int8": 0.025, "sage2": 0.05, "sol": 0.005, "exact": 0.005}
INT8_LINEARS = "--format int8-convrot --precision native"
SPARSE_BLOCK = f"{INT8_LINEARS} --attention sol-int8 {SPARSE}"
# In order of importance, since a slow host may not reach the end.
VARIANTS = {
    EXACT: "--format bf16 --precision bf16",
    PEER: "",
    FASTEST: SPARSE_BLOCK,
    INT8: INT8_LINEARS,
    "sparse, mma.sync": (
        f"{SPARSE_BLOCK} --cuda-paths all,-gemm_int8_wgmma,-cublaslt_int8,-attention_wgmma"
    ),
    "bf16, own kernels": "--format bf16 --precision bf16 --cuda-paths all,-cudnn,-cublaslt",
    "fp8": "--format fp8",
    "nvfp4": "--format nvfp4",
}
MARK_VARIANTS, MARK_MODE = (EXACT, PEER, FASTEST, INT8), "sol-int8"
TUNED_VARIANTS = (INT8, EXACT, "fp8")


def judge_block(run: Run) -> None:
    seconds = run.report["timings"]["block_total"]["p50_s"]
    if not seconds > 0:
        raise ValueError(f"a block took {seconds} seconds")


def judge_attention(mode: str) -> Judge:
    def judge(run: Run) -> None:
        report = run.report
        if not report["timings"]["attention_total"]["p50_s"] > 0:
            raise ValueError("the call took no time")
        unequal = [name for name, found in report["differences"].items() if not found["equal"]]
        if unequal:
            raise ValueError(f"not equal: {', '.join(unequal)}")
        if mode in TILED_MODES:
            return
        # Sol is far from exact on random input, except in the prefix.
        error = report["error"]["prefix"] if MODES[mode] else report["error"]
        if not error["rel_l2"] <= MOST_ERROR[mode]:
            raise ValueError(f"the error is {error['rel_l2']}, over {MOST_ERROR[mode]}")
        run.detail = f"error {error['rel_l2']:.4f}"

    return judge


def judge_choices(run: Run) -> None:
    kernels = run.report["kernels"]
    candidates = [(kernel["stage"], c) for kernel in kernels for c in kernel["candidates"]]
    rejected = [f"{c['plan']} at {stage}" for stage, c in candidates if c["rejected"]]
    if rejected:
        raise ValueError(f"wrong results from {', '.join(rejected)}")
    if not candidates or not all(c["timing"]["p50_s"] > 0 for _, c in candidates):
        raise ValueError("a candidate was not timed")
    run.detail = f"{len(candidates)} candidates"


def judge_warm_clip(run: Run) -> None:
    if not all(seconds > 0 for seconds in run.report["clips"][-1]["stage_s"].values()):
        raise ValueError("a stage took no time")


def judge_test(run: Run) -> None:
    if not re.search(r"\[ *PASSED *\] 1 test", run.output):
        raise ValueError("no test ran")


def judge_clip(run: Run) -> None:
    """The audio rows are never sparse, so they have the error of 8 bits alone."""
    report = run.report
    if not report["spot_checks"]["launches"] > 0:
        raise ValueError("no launch was checked")
    errors = [call["audio"] for call in report["attention_error"]]
    if not errors or not all(error <= MOST_ERROR[MARK_MODE] for error in errors):
        raise ValueError(f"attention's errors in the audio rows are {errors}")
    run.detail = f"{report['spot_checks']['launches']} launches checked"


def find_sanitizer() -> str | None:
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return shutil.which("compute-sanitizer") or shutil.which(f"{toolkit}/bin/compute-sanitizer")


class Parts:
    def __init__(
        self, dist: Path, work: Path, runner: Runner, report: Report, clip_steps: int
    ) -> None:
        self.clip_steps = clip_steps
        self.work, self.runner, self.report = work, runner, report
        self.ditfuse, self.tests = str(dist / "ditfuse"), str(dist / "ditfuse-cuda-tests")
        # With kernel bodies skipped the simulator takes real sizes, and shows the host's share.
        self.bodiless = report.simulated and os.environ.get("GPUSIM_SKIP_KERNELS", "0") != "0"
        self.small = report.simulated and not self.bodiless
        self.preset = "tiny" if self.small else "h3"

    def command(self, name: str, words: str, *paths: str | Path) -> Run:
        """Each {} among the words is a path, which may have spaces in it."""
        rest = iter(paths)
        return Run(
            name, [self.ditfuse, *(str(next(rest)) if w == "{}" else w for w in words.split())]
        )

    def run(self, run: Run, judge: Judge | None = None, share: float = 1) -> Run:
        self.runner.run(run, None if self.bodiless else judge, share)
        # A test that compares zeros ends with status 1. Anything else is a fault here too.
        if self.bodiless and run.exit_status in (0, int(run.command[0] == self.tests)):
            run.skip(f"kernel bodies were skipped; it took {run.wall_s} s. {run.detail}".strip())
        return self.report.record(run)

    def prepared(self, run: Run, status: int = 0) -> bool:
        """Runs a command that a later one needs, and records it only if it fails."""
        if self.runner.run(run, status=status).result != "passed":
            self.report.record(run)
        return run.result == "passed"

    # Timings. Nothing runs beside them.

    def repeats(self) -> str:
        runs = "--warmup 0 --iterations 1" if self.small else "--warmup 2 --iterations 7"
        return f"--preset {self.preset} {runs}"

    def size(self, rows: int) -> str:
        return f"--rows {rows} {self.repeats()}"

    def time_attention(self, mode: str) -> None:
        rows = SMALL_ATTENTION_ROWS if self.small else MARK_ROWS
        if mode in TILED_MODES:
            size = f"{SMALL_CLIP if self.small else CLIP} --text-tokens 100 {self.repeats()}"
            name = f"{mode} attention on a clip"
        else:
            size = f"{self.size(rows)} --skip-tail-study {MODES[mode]}"
            name = f"{mode} attention at {rows:,} rows"
        words = f"profile attention --device cuda --json - --attention {mode} {size}"
        run = self.report.calls[mode] = self.command(name, words)
        self.run(run, judge_attention(mode), share=0.5)

    def time_block(self, rows: int, variant: str) -> None:
        name, options = f"{variant} at {rows:,} rows", f"{self.size(rows)} {VARIANTS[variant]}"
        run = self.command(name, f"profile block --device cuda --json - {options}")
        if variant == PEER:
            script = str(REPOSITORY / "bench/torch_block.py")
            device = "cpu" if self.small else "cuda"
            run.command = [sys.executable, script, "--device", device, *options.split()]
            if self.bodiless:
                run.skip("it needs a GPU")
            elif not importlib.util.find_spec("torch"):
                run.skip(f"{sys.executable} has no PyTorch")
        self.report.blocks[rows, variant] = run
        self.run(run, judge_block, share=0.5)

    def rows(self) -> tuple[int, ...]:
        return SMALL_ROWS if self.small else ROWS

    def marks(self) -> None:
        """The exact block runs right before its peer, on a card that is as warm."""
        for variant in MARK_VARIANTS:
            self.time_block(self.rows()[0], variant)
        self.time_attention(MARK_MODE)

    def profiles(self) -> None:
        for mode in (*MODES, *TILED_MODES):
            if mode != MARK_MODE:
                self.time_attention(mode)
        for rows in self.rows():
            for variant in VARIANTS:
                if rows != self.rows()[0] or variant not in MARK_VARIANTS:
                    self.time_block(rows, variant)

    def choices(self) -> None:
        """Times each tile, and our kernels against the libraries', on the same tensors."""
        for variant in TUNED_VARIANTS:
            words = f"tune --device cuda --json - {self.size(self.rows()[0])} {VARIANTS[variant]}"
            run = self.report.choices[variant] = self.command(f"choices for {variant}", words)
            self.run(run, judge_choices, share=0.5)
            # The other parts time the defaults.
            if isinstance(run.report, dict) and run.report.get("stored"):
                Path(run.report["file"]).unlink(missing_ok=True)

    # Tests. A fault ends a process's use of the GPU, so each has a process of its own.

    def doctor(self) -> None:
        """After a fault, `doctor` leaves that kernel for last, and so gets further each time."""
        before = None
        while True:
            run = self.runner.run(self.command("doctor", "doctor --json -"))
            devices = run.report.get("devices", []) if isinstance(run.report, dict) else []
            outcomes = [test["outcome"] for d in devices for test in d["self_tests"].values()]
            untested = outcomes.count("untested")
            if untested == 0 or untested == before:
                break
            before = untested
        if run.result == "passed" and len(devices) < 2:
            run.result, run.detail = "failed", "it found no GPU"
        self.report.record(run)

    def test_names(self, part: str, options: list[str]) -> list[str]:
        listing = Run(part, [self.tests, "--list", *options])
        names = listing.output.split() if self.prepared(listing) else None
        if names == []:
            listing.result, listing.detail = "failed", "there are no tests"
            self.report.record(listing)
        return names or []

    def run_tests(self, runs: list[Run], processes: int) -> None:
        with ThreadPoolExecutor(processes) as pool:
            for run in pool.map(lambda run: self.runner.run(run, judge_test), runs):
                if "Device not supported" in run.output:
                    run.skip("compute-sanitizer refuses this device")
                elif run.exit_status == EXIT_SKIPPED:
                    run.skip("".join(re.findall("skipped: (.*)", run.output)[:1]))
                self.report.record(run)

    def side_by_side(self, part: str, options: list[str], tools: dict[str, list[str]]) -> None:
        names = [name for name in self.test_names(part, options) if not name.startswith("scale_")]
        runs = [
            Run(f"{tool}: {name}", [*prefix, self.tests, *options, name])
            for tool, prefix in tools.items()
            for name in names
        ]
        self.run_tests(runs, min(len(os.sched_getaffinity(0)), MOST_PROCESSES))

    def parity(self) -> None:
        self.side_by_side("parity", ["--small"] if self.small else [], {"parity": []})

    def sanitizers(self) -> None:
        tools, sanitizer = ("memcheck", "racecheck"), find_sanitizer()
        if self.report.simulated or not sanitizer:
            why = "it needs a GPU" if self.report.simulated else "no compute-sanitizer is here"
            for tool in tools:
                self.report.record(Run(tool, []).skip(why))
            return
        # Tests provoke API errors on purpose, and the product reports the others. NVIDIA's own
        # kernels are slow under the tools, and are not ours to mend.
        options = "--error-exitcode 99 --report-api-errors no --kernel-name kns=df_".split()
        prefixes = {tool: [sanitizer, "--tool", tool, *options] for tool in tools}
        self.side_by_side("sanitizers", ["--small"], prefixes)

    def scale(self) -> None:
        """One at a time, as each takes up to 10 GB of the card."""
        for name in self.test_names("scale", ["scale_*"]):
            run = Run(f"scale: {name}", [self.tests, name])
            if self.bodiless:
                self.run(run)
            else:
                self.run_tests([run], 1)

    # Whole jobs.

    def streamed(self) -> None:
        """A step with every weight on the card, and one with as few as the plan allows."""
        model, request = self.work / "streamed.model", self.work / "streamed.request"
        synth = f"synth -q --preset {self.preset} -o {{}}"
        making = (
            (f"{synth} --blocks {STREAMED_BLOCKS} --format int8-convrot", model),
            (f"{synth} --request {SMALL_CLIP if self.small else CLIP}", request),
        )
        if not all(self.prepared(self.command("streamed: synth", *job)) for job in making):
            return

        def denoise(name: str, options: str = "") -> Run:
            words = (
                "denoise --device cuda --steps 2 --json - --overwrite --restart "
                "--diffusion-model {} --request {} -o {}"
            )
            return self.command(
                f"{name} step", f"{words} {options}", model, request, self.work / name
            )

        def judge_streamed(run: Run) -> None:
            if not run.report["memory"]["device"]["streamed_weight_bytes"] > 0:
                raise ValueError("no weight was streamed")
            if not filecmp.cmp(self.work / "resident", self.work / "streamed", shallow=False):
                raise ValueError("its latents are not those of the resident step")

        self.report.steps["resident"] = self.run(denoise("resident"), share=0.5)
        refused = denoise("streamed", "--max-vram 1K")
        if self.prepared(refused, status=2):
            least = "".join(re.findall(r"minimum for this job is (\d+M)", refused.output))
            run = self.report.steps["streamed"] = denoise("streamed", f"--max-vram={least}")
            self.run(run, judge_streamed)
        model.unlink()

    def clip(self) -> None:
        models = self.work / f"models-{self.preset}"
        script = str(REPOSITORY / "bench/real_set.py")
        making = [sys.executable, script, self.ditfuse, str(models), self.preset]
        if self.run(Run("making random weights", making)).exit_status != 0:
            return
        output = self.work / ("clip.mp4" if shutil.which("ffmpeg") else "clip.safetensors")

        def generate(name: str, steps: int, options: str = "") -> Run:
            size = f"{CLIP} --steps {steps}"
            if self.small:
                size = f"{SMALL_CLIP} --steps 2 --dense-blocks 0"
            words = f"generate --device cuda --json - --attention {MARK_MODE} {SPARSE} {size}"
            words += f" {options} --overwrite --restart -d {{}} -p {{}} -o {{}}"
            return self.command(name, words, models, "a red fox in snow", output)

        # A kept prompt would spare the text encoder.
        shutil.rmtree(self.work / "cache/encodings", ignore_errors=True)
        self.report.clip = generate("clip", self.clip_steps)
        self.run(self.report.clip, judge_clip)
        # The second of a batch finds the kernels built, and the weights on the card if they fit.
        self.report.warm = generate("warm clip", MARK_WARM_STEPS, "--count 2")
        self.run(self.report.warm, judge_warm_clip)


# In the order in which they run, each with its limit in seconds.
PARTS: dict[str, tuple[Callable[[Parts], None], float]] = {
    "marks": (Parts.marks, 240),
    "choices": (Parts.choices, 240),
    "doctor": (Parts.doctor, 120),
    "parity": (Parts.parity, 540),
    "scale": (Parts.scale, 540),
    "streamed": (Parts.streamed, 240),
    "clip": (Parts.clip, 540),
    "sanitizers": (Parts.sanitizers, 540),
    "profiles": (Parts.profiles, 540),
}
