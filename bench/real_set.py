"""The README's four files and a tokenizer, with random weights. It needs only Python itself.

Usage: real_set.py DITFUSE FOLDER PRESET"""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

SPARE_BYTES = 10**9  # for a clip, its saved state and the kernel cache


class Part(NamedTuple):
    path: str
    options: str
    real_bytes: int  # rounded up


PARTS = (
    Part("diffusion_models/dit.safetensors", "--part dit --format int8-convrot", 20_971_000_000),
    Part("text_encoders/llm.safetensors", "--part llm --format nvfp4", 15_688_000_000),
    Part("vae/video_vae.safetensors", "--part vae --format f16", 5_208_000_000),
    Part("vae/audio_vae.safetensors", "--part audio-vae", 606_000_000),
    Part("tokenizer/merges.txt", "--part tokenizer", 6_000_000),  # the last of its files
)


class SetError(RuntimeError):
    """The set cannot be made. The message is for the user."""


def _check_disk(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise SetError(
            f"the random weights need {needed / 1e9:.1f} GB in {folder}, "
            f"but only {free / 1e9:.1f} GB is free"
        )


def _claim(folder: Path, preset: str) -> None:
    """Marks an empty folder as this preset's, so that nothing else is replaced or reused."""
    mark = folder / f"random-{preset}"
    folder.mkdir(parents=True, exist_ok=True)
    if not mark.exists() and any(folder.iterdir()):
        raise SetError(f"{folder} holds something other than the {preset} set; name another folder")
    mark.touch()
    for unfinished in folder.glob("*/.ditfuse-*.tmp"):
        unfinished.unlink()


def _make_part(ditfuse: Path, folder: Path, preset: str, part: Part) -> None:
    output = folder / part.path
    if output.parent.name == "tokenizer":
        output = output.parent
        shutil.rmtree(output, ignore_errors=True)
    output.parent.mkdir(exist_ok=True)
    words = ["synth", "-q", "--preset", preset, *part.options.split(), "-o", str(output)]
    done = subprocess.run([ditfuse, *words], capture_output=True, text=True)
    if done.returncode:
        raise SetError(f"ditfuse {' '.join(words)} failed: {done.stderr.strip()}")


def make_set(ditfuse: Path, folder: Path, preset: str = "h3") -> None:
    """Fills `folder`, for `generate -d`. "h3" takes 42.5 GB; "tiny" has the same formats.

    The parts are written side by side. Each appears only once it is whole, so those that are there
    already are kept. Raises SetError, before any is written if the disk is too small.
    """
    _claim(folder, preset)
    missing = [part for part in PARTS if not (folder / part.path).exists()]
    if missing and preset == "h3":
        _check_disk(folder, sum(part.real_bytes for part in missing) + SPARE_BYTES)
    with ThreadPoolExecutor(len(PARTS)) as pool:
        list(pool.map(lambda part: _make_part(ditfuse, folder, preset, part), missing))


if __name__ == "__main__":
    try:
        make_set(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
    except SetError as error:
        sys.exit(str(error))
