"""What a step that the cache skips costs, beside a full one, at H3's depth of 50 blocks."""

import subprocess
import tempfile
from pathlib import Path
from statistics import median

from harness import Bench, print_header, print_row

# H3's own width would need 20 GB of weights. A narrow model is the harder case, since the work
# outside the blocks weighs more in it.
MODEL = ("--blocks", "50", "--heads", "4")
CLIP = ("-W", "448", "-H", "256", "--frames", "39", "--text-tokens", "100")
# Steps 3 and 5 of 6 are skipped. The first is left out, as it also pays for the memory's pages.
CACHE = ("--step-cache", "1000", "--step-cache-warmup", "2", "--step-cache-run", "1")
MOST_SHARE = 0.05


def run(bench: Bench) -> None:
    """Each time is a whole step's: the embedding, the cache's own work, the final layer and the
    sampler too."""
    seconds: dict[bool, list[float]] = {False: [], True: []}
    with tempfile.TemporaryDirectory() as name:
        model, request, result = (Path(name) / part for part in ("model", "request", "latents"))
        for words in ((*MODEL, "-o", model), ("--request", *CLIP, "-o", request)):
            subprocess.run([bench.build / "ditfuse", "synth", "-q", *words], check=True)
        files = ("--diffusion-model", model, "--request", request, "-o", result, "--overwrite")
        for _ in range(bench.rounds):
            report = bench.ditfuse("denoise", *files, "--steps", "6", *CACHE)
            for step in report["step_cache"]["steps"][1:]:
                seconds[step["skipped"]].append(step["seconds"])

    full, skipped = median(seconds[False]), median(seconds[True])
    print_header("Rows", "A full step", "A skipped step", "Share")
    print_row(report["rows"], f"{full:.3f} s", f"{skipped:.3f} s", f"{skipped / full:.1%}")
    if not skipped / full < MOST_SHARE:
        raise SystemExit(f"a skipped step costs over {MOST_SHARE:.0%} of a full one")
