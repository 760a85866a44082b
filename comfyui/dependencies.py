"""Checks what the pack needs before it is imported, so that ComfyUI's log says what to do."""

import importlib
import re
import sys
from pathlib import Path

# Earlier builds do not convert the audio to its own clock, and would give damaged sound.
LEAST_COMFYUI = (0, 33, 0)


def check_comfyui() -> None:
    try:
        version = importlib.import_module("comfyui_version").__version__
    except ImportError:
        version = "of no known version"
    if tuple(map(int, re.findall(r"\d+", version)[:3])) < LEAST_COMFYUI:
        least = ".".join(map(str, LEAST_COMFYUI))
        raise ImportError(
            f"ditfuse needs ComfyUI {least} or later, and this one is {version}; update ComfyUI"
        )


def import_wheel() -> None:
    """Some packs put custom_nodes on sys.path, where this folder may have the wheel's name."""
    pack, path = Path(__file__).resolve().parent, sys.path[:]
    sys.path[:] = [entry for entry in path if Path(entry, "ditfuse").resolve() != pack]
    cure = (
        f"run `{sys.executable} -m pip install .` in ditfuse's source folder, and restart ComfyUI"
    )
    try:
        wheel = importlib.import_module("ditfuse")
    except (ImportError, OSError) as error:
        raise ImportError(f"the Python package ditfuse did not load ({error}); {cure}") from error
    finally:
        sys.path[:] = path
    if hasattr(wheel, "comfy_entrypoint"):
        raise ImportError(
            "another pack has imported this folder in place of the Python package ditfuse; "
            "rename the folder to ditfuse-comfyui"
        )
    if not hasattr(wheel, "Description"):
        raise ImportError(f"the Python package ditfuse is older than its node pack; {cure}")
