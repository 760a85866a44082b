"""A prompt and a photograph to an MP4, at the real sizes of the README's files and from a cold
start. Each stage must take about its planned time. It needs only Python itself, and ffmpeg."""

import argparse
import json
import math
import os
import random
import shutil
import struct
import subprocess
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

from real_set import SetError, make_set

PROMPT = "The sun sinks behind green hills while birds cross the sky; wind in the grass."
SIDE, FRAMES, STEPS = 256, 22, 2
TOLERANCE = 0.3  # of the planned time


def draw_photograph(path: Path, width: int = 800, height: int = 600) -> None:
    """Writes a PNG of hills under an evening sky, with grain."""
    grain = random.Random(0)

    def pixel(x: int, y: int) -> bytes:
        u, v = x / width, y / height
        colour = (90 + 250 * v, 130 + 90 * v, 230 - 120 * v)
        if v > 0.6 + 0.06 * math.sin(7 * u) + 0.02 * math.sin(23 * u):
            colour = (90 - 60 * v, 190 - 110 * v, 60 - 30 * v)
        elif math.hypot(x - 0.7 * width, y - 0.45 * height) < 0.08 * height:
            colour = (250, 235, 170)
        noise = grain.uniform(-6, 6)
        return bytes(min(max(round(value + noise), 0), 255) for value in colour)

    def chunk(kind: bytes, data: bytes) -> bytes:
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + b"".join(pixel(x, y) for x in range(width)) for y in range(height))
    header = chunk(b"IHDR", struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(rows))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))


def evict(folder: Path) -> None:
    """Takes the folder's files out of the page cache."""
    for path in (path for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def generate(ditfuse: Path, cache: Path, *arguments: str | Path) -> dict[str, Any]:
    """Returns the report."""
    options = "--device cpu --overwrite --restart --json -"
    done = subprocess.run(
        [ditfuse, "generate", "-p", PROMPT, *options.split(), *arguments],
        env=os.environ | {"DITFUSE_CACHE_DIR": str(cache)},
        stdout=subprocess.PIPE,
    )
    if done.returncode:
        raise SystemExit("clip: generate failed")
    report: dict[str, Any] = json.loads(done.stdout)
    return report


def check_clip(clip: Path) -> None:
    entries = "stream=codec_type,width,height,nb_read_frames"
    words = f"ffprobe -v error -count_frames -show_entries {entries} -of json".split()
    streams = json.loads(subprocess.check_output([*words, str(clip)]))["streams"]
    found = {stream.pop("codec_type"): stream for stream in streams}
    wanted = {"width": SIDE, "height": SIDE, "nb_read_frames": str(FRAMES)}
    if found.get("video") != wanted or "audio" not in found:
        raise SystemExit(f"clip: {clip} holds {found}")


def print_stages(report: dict[str, Any]) -> list[str]:
    """Returns the stages that missed their planned time."""
    print(
        "\n| Stage | To read, GB | Planned, s | Measured, s | Over planned |\n" + "|---" * 5 + "|"
    )
    missed = []
    for stage in report["plan"]["stages"]:
        planned, measured = stage["estimated_s"], report["stage_s"][stage["name"]]
        print(
            f"| {stage['name']} | {stage['disk_bytes'] / 1e9:.1f} | {planned:.1f} | "
            f"{measured:.1f} | {measured / planned:.2f} |"
        )
        if not abs(measured - planned) <= TOLERANCE * planned:
            missed.append(stage["name"])
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    build = parser.parse_args().build.resolve()
    folder = Path(os.environ.get("DITFUSE_BENCH_CLIP", build / "bench-clip"))
    models, photograph, clip = folder / "models", folder / "photograph.png", folder / "clip.mp4"

    print(f"\n## clip\n\nRandom weights, kept in {models}", flush=True)
    try:
        make_set(build / "ditfuse", models)
    except SetError as error:
        raise SystemExit(f"clip: {error}; DITFUSE_BENCH_CLIP can name another folder") from None
    draw_photograph(photograph)
    ditfuse, files = build / "ditfuse", ("-d", models, "-o", clip)
    size = f"-W {SIDE} -H {SIDE} --frames {FRAMES} --steps {STEPS}"
    with tempfile.TemporaryDirectory() as name:
        # A model's first run also reads it for its digest. Only those stay in the cache.
        cache = Path(name)
        generate(ditfuse, cache, *files, "-W", "32", "-H", "32", "--frames", "5", "--steps", "1")
        for kind in cache.iterdir():
            if kind.name != "digests":
                shutil.rmtree(kind)
        evict(models)
        start = time.perf_counter()
        report = generate(ditfuse, cache, *files, "--first-frame", photograph, *size.split())
        seconds = time.perf_counter() - start
    check_clip(clip)
    (folder / "report.json").write_text(json.dumps(report, indent=2))

    missed = print_stages(report)
    e = report["environment"]
    print(
        f"\n{seconds:.0f} s in all on {e['device_name']} ({e['instruction_set']}), "
        f"{e['threads']} threads"
    )
    if missed:
        raise SystemExit(f"clip: not within {TOLERANCE:.0%} of the plan: {', '.join(missed)}")


if __name__ == "__main__":
    main()
