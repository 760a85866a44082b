"""Whole jobs: a prompt or latents to a clip, and a request to latents."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import _library
from ._calls import ProgressCallback, Report, Watcher
from ._library import lib
from ._media import Guide, Picture, Reference, gather_guides, gather_references
from ._options import (
    Path,
    Setting,
    is_path,
    made_options,
    optional_path,
    options_of,
    path_bytes,
    prompt_bytes,
    settings_of,
)
from ._pipeline import Pipeline


def _run(
    task: int,
    function: Any,
    words: Sequence[bytes | None],
    options: Mapping[str, object],
    progress: ProgressCallback | None,
    first: Iterable[Setting] = (),
) -> Report:
    with made_options(task, [*first, *settings_of(task, options)]) as made:
        return Watcher(progress).report(function, *words, made)


def _asks_for_picture(output: Path | None, options: Mapping[str, object]) -> bool:
    if options.get("frames") or options.get("seconds"):
        return options.get("frames") == 1
    name = optional_path("output", output) or b""
    return name.lower().endswith(b".png") and b"%" not in name


def generate(
    prompt: str | None,
    output: Path | None,
    *,
    models: Path | None = None,
    first_frame: Picture | None = None,
    last_frame: Picture | None = None,
    references: Iterable[Reference] = (),
    guides: Iterable[Guide] = (),
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Report:
    """Makes a clip with sound, or for a .png a picture, and returns the report.

    Options are the command line's, with `_` for `-` and `from_` for `--from`; a flag takes True.
    `references` gives their order across kinds, and `guides` are (frame, source) pairs.
    `progress` may return False to stop, and the same call then goes on.
    """
    words = (optional_path("models", models), prompt_bytes(prompt), optional_path("output", output))
    gathered = gather_references(references, options)
    pinned = gather_guides(guides, options)
    if options.get("on_preview") is None:
        options.pop("on_preview", None)
    options.update(first_frame=first_frame, last_frame=last_frame)
    sources = [
        first_frame,
        last_frame,
        *(source for _, *rest in gathered + pinned for source in rest),
    ]
    others = ("audio", "video", "mask", "extend", "window_prompts", "on_preview")
    sources += [options.get(name) for name in others]
    if all(source is None or is_path(source) for source in sources) and all(
        len(r) == 2 for r in gathered + pinned
    ):
        first = [(f"ref-{kind}", path_bytes("a reference", path)) for kind, path in gathered]
        first += [("guide", b"%d:%s" % (at, path_bytes("a guide", path))) for at, path in pinned]
        return _run(_library.TASK_GENERATE, lib.df_generate, words, options, progress, first)

    # Only a pipeline takes pictures and sound from memory, and gives previews to a function.
    if options.get("count") or options.get("prompts"):
        raise _library.InputError(
            "a batch takes its keyframes and other inputs as files; for those in memory, or for "
            "on_preview, call a Pipeline's generate for each clip"
        )
    if output is None and not options.get("dry_run"):
        raise _library.InputError("generate needs an output; a Pipeline gives a clip as arrays")
    kept = options_of(_library.TASK_PIPELINE).keys() - options_of(_library.TASK_CLIP).keys()
    shared = {key: options.pop(key) for key in list(options) if key.replace("_", "-") in kept}
    if _asks_for_picture(output, options):  # so that the models of clips need not be there
        shared["frames"] = 1
    with Pipeline(models, **shared) as pipeline:
        options.update(references=gathered, guides=pinned, output=output, progress=progress)
        return pipeline.generate(prompt, arrays=False, **options).report


def decode(
    latents: Path,
    output: Path,
    *,
    models: Path | None = None,
    progress: ProgressCallback | None = None,
    **options: object,
) -> Report:
    """Makes a clip from saved latents."""
    words = (
        optional_path("models", models),
        path_bytes("latents", latents),
        path_bytes("output", output),
    )
    return _run(_library.TASK_DECODE, lib.df_decode, words, options, progress)


def denoise(
    diffusion_model: Path,
    request: Path,
    output: Path,
    *,
    progress: ProgressCallback | None = None,
    **options: object,
) -> Report:
    """Runs the DiT and the sampler alone, from a request file to latents."""
    words = (
        path_bytes("diffusion_model", diffusion_model),
        path_bytes("request", request),
        path_bytes("output", output),
    )
    return _run(_library.TASK_DENOISE, lib.df_denoise, words, options, progress)


def convert(
    diffusion_model: Path,
    output: Path,
    *,
    progress: ProgressCallback | None = None,
    **options: object,
) -> Report:
    """Writes a DiT in ComfyUI's layout and the `format` given, and reports each layer's error."""
    words = (path_bytes("diffusion_model", diffusion_model), path_bytes("output", output))
    return _run(_library.TASK_CONVERT, lib.df_convert, words, options, progress)
