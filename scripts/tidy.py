"""Runs clang-tidy on the C files that have not passed it as they now are.

scripts/tidy-passed.txt has a digest for each file that has passed. A digest covers the file, every
file of the project that it includes, and the list of checks.
"""

import argparse
import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

RECORD = Path("scripts/tidy-passed.txt")
SOURCES = ["*.c", ":!tests/fixtures/release"]  # the release's must stay as they were
INCLUDE_FOLDERS = [Path("src"), Path("include"), Path("tests")]
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def git(*arguments: str) -> list[str]:
    return subprocess.check_output(["git", *arguments], text=True).splitlines()


@cache
def includes(path: Path) -> list[Path]:
    """Under any condition of the preprocessor, and in any folder where it might be found."""
    names = [name.decode() for name in INCLUDE.findall(path.read_bytes())]
    places = [folder / name for name in names for folder in [path.parent, *INCLUDE_FOLDERS]]
    return [Path(os.path.normpath(place)) for place in places if place.is_file()]


def digest(source: Path) -> str:
    inputs = [Path(".clang-tidy"), source]
    for path in inputs:
        inputs.extend(found for found in includes(path) if found not in inputs)
    content = b"\0".join(bytes(path) + b"\0" + path.read_bytes() for path in inputs)
    return hashlib.sha256(content).hexdigest()[:16]


def passes(build: str, source: str) -> bool:
    command = ["clang-tidy", "--quiet", "-p", build, source]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode != 0:
        print(done.stdout, end="", flush=True)
    return done.returncode == 0


def fill_quota(changed: list[str], sources: list[str], quota: int) -> list[str]:
    """Adds the files of the latest commits, so that CI sees new code for itself."""
    latest = [name for name in git("log", "--format=", "--name-only") if name in sources]
    return list(dict.fromkeys(changed + latest))[: max(quota, len(changed))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", help="the folder of compile_commands.json")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--all", action="store_true", help="check every file")
    choice.add_argument("--quota", type=int, help="check this many or more; keep the record")
    options = parser.parse_args()

    listed = git("ls-files", "--cached", "--others", "--exclude-standard", *SOURCES)
    lines = {name: f"{digest(Path(name))} {name}\n" for name in listed if Path(name).exists()}
    passed = set(RECORD.read_text().splitlines(keepends=True)) if RECORD.exists() else set()
    chosen = [name for name, line in lines.items() if options.all or line not in passed]
    if options.quota:
        chosen = fill_quota(chosen, list(lines), options.quota)

    print(f"tidy: checking {len(chosen)} of {len(lines)} files", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = pool.map(partial(passes, options.build), chosen)
        failed = [name for name, result in zip(chosen, results, strict=True) if not result]
    if not options.quota:
        RECORD.write_text("".join(lines[name] for name in sorted(lines) if name not in failed))
    if failed:
        print("tidy: failed:", *failed, file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
