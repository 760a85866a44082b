"""Runs the named benchmarks, or all of them. Start it with `make bench [ONLY=name]`."""

import argparse
from pathlib import Path

import accuracy
import attention
import audio
import block
import convert
import formats
import fusion
import lab
import modulation
import ranks
import step_cache
import text
import video
import vsa
from harness import Bench

BENCHMARKS = {
    "block": block.run,
    "attention": attention.run,
    "fast-attention": attention.run_fast,
    "vsa": vsa.run,
    "step-cache": step_cache.run,
    "stages": block.run_stages,
    "generated": block.run_generated,
    "formats": formats.run,
    "lora": formats.run_lora,
    "convert": convert.run,
    "ranks": ranks.run,
    "fusion": fusion.run,
    "lab": lab.run,
    "modulation": modulation.run,
    "text": text.run,
    "audio": audio.run,
    "video": video.run,
    "accuracy": accuracy.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--peers-only",
        action="store_true",
        help="in block, attention, text, audio and video, time only the peer's forms",
    )
    parser.add_argument("names", nargs="*", metavar="|".join(BENCHMARKS))
    args = parser.parse_args()
    for name in args.names:
        if name not in BENCHMARKS:
            parser.error(f"unknown benchmark {name}; there are {', '.join(BENCHMARKS)}, clip")

    bench = Bench(args.build.resolve(), args.rounds, args.peers_only)
    print(bench.describe(), flush=True)
    for name in (name for name in BENCHMARKS if name in args.names or not args.names):
        print(f"\n## {name}\n", flush=True)
        BENCHMARKS[name](bench)


if __name__ == "__main__":
    main()
