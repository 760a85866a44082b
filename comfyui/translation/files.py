"""The files that the loader offers."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

_INDEX = ".safetensors.index.json"
_ENDINGS = (".safetensors", ".sft", ".gguf", _INDEX)
_PART = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-\d{5}\.(?P<format>safetensors|gguf)")


def _is_offered(name: str, siblings: list[str]) -> bool:
    """Shards are opened through their index, and a split GGUF through its first part."""
    part = _PART.fullmatch(name)
    if not part:
        return name.lower().endswith(_ENDINGS)
    if part["format"] == "gguf":
        return int(part["number"]) == 1
    return part["stem"] + _INDEX not in siblings


def _walk(root: str) -> Iterator[str]:
    for folder, folders, names in os.walk(root, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (os.path.join(folder, name) for name in names if _is_offered(name, names))
        yield from filter(os.path.isfile, paths)


def find_models(roots: Iterable[str]) -> dict[str, str]:
    """Paths by their names under a root. As in ComfyUI, the first root that has a name wins."""
    found: dict[str, str] = {}
    for root in roots:
        for path in _walk(root):
            found.setdefault(os.path.relpath(path, root), path)
    return found


def choose(offered: Mapping[str, str], name: str, folder: str) -> str:
    """A workflow may come from anyone, so it can name only what was offered."""
    if name not in offered:
        raise FileNotFoundError(f"ditfuse: {name} is none of the models in ComfyUI's {folder}")
    return offered[name]
