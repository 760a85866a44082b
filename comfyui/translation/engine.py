"""One open model, with its preparations, its LoRAs and its share of the device's memory."""

import math
from collections.abc import Callable

import ditfuse

from .call import Step
from .inputs import Floats, Inputs
from .loras import Loras
from .refusals import Refusal
from .settings import Settings, explained

# CFG alternates two prompts, and some guiders three. Only one has activations on the device.
_MOST_PREPARATIONS = 4
_NO_LIMIT = 2**62  # ComfyUI says 1e32
_FRAME = (32, 32)  # of the clip that stands for any in a forecast: 256 rows


class Engine:
    def __init__(self, settings: Settings, device: str) -> None:
        self._settings = settings
        self._open(device)

    def _open(self, device: str) -> None:
        transformer = self._settings.open(device)
        description = transformer.describe()
        if description.fixed_steps or not description.has_audio:
            transformer.close()
            raise Refusal(
                "MiniMax-H3-Image and PDD have a head for each step of one schedule, which a "
                "workflow's sampler need not keep; run them with `ditfuse generate`"
            )
        self.device, self.description = device, description
        self.weight_bytes = transformer.memory().weight_bytes
        self._transformer = transformer
        self._loras = Loras()
        self._preparations: dict[bytes, ditfuse.Preparation] = {}  # the latest used is last
        self._forecasts: dict[int, int] = {}
        self._allowed_weight_bytes: int | None = None
        self._working_bytes = 0  # the most that a preparation of this run needs beside them

    def move_to(self, device: str) -> None:
        if device != self.device:
            old = self._transformer
            self._open(device)
            old.close()

    def set_loras(self, loras: Loras) -> None:
        """A change makes a GPU load the weights again."""
        if loras == self._loras:
            return
        try:
            self._transformer.set_adapters(loras.adapters)
        except ditfuse.InputError as error:
            raise Refusal(
                "the LoRAs of LoraLoader or LoraLoaderModelOnly do not fit this model: "
                + explained(error)
            ) from error
        self._loras = loras
        self._forecasts.clear()

    def evaluate(
        self,
        inputs: Inputs,
        step: Step,
        make_room: Callable[[], object],
        progress: Callable[[ditfuse.Progress], bool],
    ) -> tuple[Floats, Floats]:
        """`make_room` is called before memory is planned."""
        key = inputs.digest()
        preparation = self._preparations.pop(key, None) or self._prepare(inputs, make_room)
        self._preparations[key] = preparation
        allowed = self._allowed_weight_bytes
        self._transformer.set_budget(0 if allowed is None else allowed + self._working_bytes)
        return preparation.evaluate(
            step.video,
            step.audio,
            step.video_sigma,
            step.audio_sigma,
            step=step.index,
            steps=step.count,
            progress=progress,
        )

    def _prepare(self, inputs: Inputs, make_room: Callable[[], object]) -> ditfuse.Preparation:
        if len(self._preparations) == _MOST_PREPARATIONS:
            self._preparations.pop(next(iter(self._preparations))).close()
        make_room()
        self._transformer.set_budget(0)  # until it is known what these inputs need
        preparation = inputs.prepare(self._transformer)
        self._working_bytes = max(self._working_bytes, preparation.memory().least_bytes)
        return preparation

    def end_run(self) -> None:
        """Frees all but the weights."""
        while self._preparations:
            self._preparations.popitem()[1].close()
        self._working_bytes = 0

    def bytes_needed(self, rows: int) -> int:
        """Beside any weights that stay on the device. ComfyUI asks before every evaluation."""
        frames = rows // (math.prod(_FRAME) // 4) + 1
        if frames not in self._forecasts:
            text = (1, self.description.text_dim)
            memory = self._transformer.memory_for(text, (24, frames, *_FRAME), 1)
            on_host = self.device == "cpu"
            self._forecasts[frames] = memory.host_bytes if on_host else memory.least_bytes
        return self._forecasts[frames]

    def held_bytes(self) -> int:
        return self._transformer.memory().held_bytes

    def allow(self, extra_bytes: float) -> None:
        """How many more bytes of weights may stay on the device; the rest are streamed."""
        if extra_bytes >= _NO_LIMIT:
            self._allowed_weight_bytes = None
        elif extra_bytes < 0:
            self.release(-extra_bytes)
        else:
            self._allowed_weight_bytes = self.held_bytes() + int(extra_bytes)

    def release(self, size: float = _NO_LIMIT) -> int:
        """Returns the bytes freed. Until the next `allow`, no more weights stay than are left."""
        freed = self._transformer.release(math.ceil(min(max(size, 0), _NO_LIMIT)))
        self._allowed_weight_bytes = self.held_bytes()
        return freed
