"""The MODEL that the loader returns: its patches, and ComfyUI's hooks for memory."""

from collections.abc import Mapping
from typing import Any, NoReturn

import comfy.model_management
import comfy.model_patcher
import torch

from .model import DitfuseH3, dropped_keys
from .translation import loras, refusals
from .translation.engine import Engine
from .translation.settings import Settings, device_name


class Patcher(comfy.model_patcher.ModelPatcher):
    """Has no state of its own, since `clone` copies only the base class's."""

    @property
    def engine(self) -> Engine:
        engine: Engine = self.model.engine
        return engine

    def clone(self, *args: Any, **options: Any) -> Any:
        loras.check_dropped(dropped_keys.take())
        return super().clone(*args, **options)

    def add_patches(
        self, patches: Mapping[Any, Any], strength_patch: float = 1.0, strength_model: float = 1.0
    ) -> Any:
        """Refuses here what it can, so that ComfyUI marks the node that brought it."""
        if strength_patch == 0 and strength_model == 1:
            return list(patches)
        loras.check_dropped(dropped_keys.take())  # of a node that clones before it matches
        loras.check_new(patches, strength_model, self.engine.description.layers)
        try:
            return super().add_patches(patches, strength_patch, strength_model)
        finally:
            dropped_keys.take()  # it has asked for the state dict too

    def _refuse_weights(self, *_: Any, **__: Any) -> NoReturn:
        raise refusals.weights()

    get_key_patches = state_dict_for_saving = model_state_dict_for_saving = _refuse_weights

    def _apply_patches(self) -> None:
        refusals.check_patcher(self)
        self.engine.set_loras(loras.read(self.patches, self.patches_uuid))

    def pre_run(self) -> None:
        running = self.model.current_patcher
        if running is not None and running.patches != self.patches:
            raise refusals.two_clones()
        self._apply_patches()
        refusals.warn_of_attention(self.model_options.get("transformer_options", {}))
        super().pre_run()

    def cleanup(self) -> None:
        self.engine.end_run()
        super().cleanup()

    def model_size(self) -> int:
        """ComfyUI takes `loaded_size` from this, and a device pads what it holds."""
        return max(self.engine.weight_bytes, self.loaded_size())

    def loaded_size(self) -> int:
        return self.engine.held_bytes()

    def partially_load(
        self, device_to: torch.device, extra_memory: float = 0, force_patch_weights: bool = False
    ) -> int:
        """Weights go to the device with the first evaluation, so this loads 0 bytes."""
        try:
            self.engine.move_to(device_name(device_to))
            self.engine.allow(extra_memory)  # before other LoRAs drop the weights that it adds to
            self._apply_patches()
            self.unpatch_model(unpatch_weights=False)
            self.patch_model(load_weights=False)
        except BaseException:
            self.detach()  # ComfyUI will not count this model as loaded, nor ever unload it
            raise
        self.model.device = device_to
        return 0

    def partially_unload(
        self, device_to: torch.device, memory_to_free: float = 0, force_patch_weights: bool = False
    ) -> int:
        return self.engine.release(memory_to_free)

    def detach(self, unpatch_all: bool = True) -> Any:
        if unpatch_all:
            self.engine.release()
        return super().detach(unpatch_all)


def load_model(settings: Settings, disable_dynamic: bool = False) -> Patcher:
    """ComfyUI calls this again, perhaps with `disable_dynamic`, for a copy on another device."""
    device = comfy.model_management.get_torch_device()
    model = DitfuseH3(Engine(settings, device_name(device)))
    patcher = Patcher(model, device, comfy.model_management.unet_offload_device())
    patcher.cached_patcher_init = (load_model, (settings,))
    return patcher
