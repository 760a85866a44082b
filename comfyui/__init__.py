"""ditfuse's node pack for ComfyUI. Only `translation` can be imported without ComfyUI."""

from typing import Any

from . import dependencies


async def comfy_entrypoint() -> Any:
    dependencies.check_comfyui()
    dependencies.import_wheel()
    from .node import Extension

    return Extension()
