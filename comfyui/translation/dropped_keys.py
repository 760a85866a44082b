"""Finds the tensors of a LoRA that ComfyUI could not match.

ComfyUI shows them to no model. It logs a warning for each, and makes the clip without them.
"""

import logging
from collections.abc import Callable

_WARNING = "lora key not loaded: "


class DroppedKeys(logging.Handler):
    """`current_node` identifies the node that is running, so that other models' LoRAs pass."""

    def __init__(self, current_node: Callable[[], object]) -> None:
        super().__init__(logging.WARNING)
        self._current_node = current_node
        self._node: object = None
        self._keys: list[str] = []

    def listen(self) -> None:
        self._node, self._keys = self._current_node(), []
        root = logging.getLogger()
        root.addHandler(self)
        # ComfyUI's handlers have levels of their own, so this shows its user nothing more.
        root.setLevel(min(root.level, logging.WARNING))

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith(_WARNING) and self._current_node() == self._node:
            self._keys.append(record.getMessage().removeprefix(_WARNING))

    def take(self) -> list[str]:
        """Those that the running node has dropped since `listen`, which this ends."""
        logging.getLogger().removeHandler(self)
        keys, self._keys = self._keys, []
        return keys if self._current_node() == self._node else []
