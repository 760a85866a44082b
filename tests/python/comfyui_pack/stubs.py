"""Stand-ins for the few names of ComfyUI that the pack and its tests use.

DITFUSE_TEST_COMFYUI runs the same tests on the real ones, which shows that these behave alike.
"""

import copy
import logging
import sys
import uuid
from types import ModuleType, SimpleNamespace

import torch


class Patcher:
    def __init__(self, model, load_device, offload_device):
        self.model, self.load_device, self.offload_device = model, load_device, offload_device
        self.patches, self.patches_uuid = {}, uuid.uuid4()
        self.model_options = {"transformer_options": {}}
        self.object_patches, self.object_patches_backup = {}, {}
        self.injections, self.hook_patches, self.wrappers = {}, {}, {}
        self.weight_wrapper_patches = {}

    def clone(self):
        other = type(self)(self.model, self.load_device, self.offload_device)
        other.patches = {key: stack[:] for key, stack in self.patches.items()}
        other.patches_uuid = self.patches_uuid
        other.model_options = copy.deepcopy(self.model_options)
        other.object_patches = dict(self.object_patches)
        other.object_patches_backup = self.object_patches_backup
        return other

    def add_patches(self, patches, strength_patch, strength_model):
        taken = patches.keys() & self.model.state_dict().keys()
        for key in taken:
            entry = (strength_patch, patches[key], strength_model, None, None)
            self.patches.setdefault(key, []).append(entry)
        self.patches_uuid = uuid.uuid4()
        return list(taken)

    def patch_model(self, load_weights):
        for name, value in self.object_patches.items():
            self.object_patches_backup[name] = getattr(self.model, name)
            setattr(self.model, name, value)

    def unpatch_model(self, unpatch_weights):
        while self.object_patches_backup:
            setattr(self.model, *self.object_patches_backup.popitem())

    def pre_run(self):
        self.model.current_patcher = self

    def cleanup(self):
        self.model.current_patcher = None

    def detach(self, unpatch_all):
        return self.model


class BaseModel(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.current_patcher = self.device = self.manual_cast_dtype = None


class Config:
    def __init__(self, settings):
        pass

    def set_inference_dtype(self, dtype, manual_cast_dtype):
        pass


class LoRAAdapter:
    def __init__(self, loaded_keys, weights):
        self.weights = weights


def load_lora_for_models(model, clip, lora, strength_model, strength_clip):
    """Knows one spelling of pairs, and diffs. Like the real one, it only logs what is left."""
    left, patches = dict(lora), {}
    for key in model.model.state_dict():
        stem = key.removesuffix(".weight")
        if f"{stem}.lora_B.weight" in left:
            pair = [left.pop(f"{stem}.lora_{half}.weight") for half in "BA"]
            alpha = float(left.pop(f"{stem}.alpha")) if f"{stem}.alpha" in left else None
            extras = (None, left.pop(f"{stem}.dora_scale", None), None)
            patches[key] = LoRAAdapter(set(), (*pair, alpha, *extras))
        if f"{stem}.diff" in left:
            patches[key] = ("diff", (left.pop(f"{stem}.diff"),))
        if f"{stem}.diff_b" in left:
            patches[f"{stem}.bias"] = ("diff", (left.pop(f"{stem}.diff_b"),))
    for key in left:
        logging.warning(f"lora key not loaded: {key}")
    patched = model.clone()
    patched.add_patches(patches, strength_model)
    return patched, None


class InterruptProcessingException(BaseException):
    pass


class NodeContext:
    current = None

    def __init__(self, prompt_id, node_id):
        self.ids = prompt_id, node_id

    def __enter__(self):
        NodeContext.current = self.ids

    def __exit__(self, *_):
        NodeContext.current = None


def _management():
    state = SimpleNamespace(interrupted=False)

    def throw():
        if state.interrupted:
            state.interrupted = False
            raise InterruptProcessingException

    return {
        "get_torch_device": lambda: torch.device("cpu"),
        "unet_offload_device": lambda: torch.device("cpu"),
        "soft_empty_cache": lambda: None,
        "interrupt_current_processing": lambda value=True: setattr(state, "interrupted", value),
        "processing_interrupted": lambda: state.interrupted,
        "throw_exception_if_processing_interrupted": throw,
        "InterruptProcessingException": InterruptProcessingException,
    }


def _folders():
    table = {kind: ([], {".safetensors"}) for kind in ("diffusion_models", "loras")}
    return {"folder_names_and_paths": table, "get_folder_paths": lambda kind: table[kind][0][:]}


def _io():
    def described(id=None, optional=False, **others):
        return SimpleNamespace(id=id, optional=optional, **others)

    kind = SimpleNamespace(Input=described, Output=described)
    return SimpleNamespace(
        ComfyNode=object,
        Schema=SimpleNamespace,
        NodeOutput=lambda *values: values,
        **dict.fromkeys(("Combo", "Float", "Model"), kind),
    )


def install():
    modules = {
        "comfy.ldm.minimax.model": {"MiniMaxH3Model": torch.nn.Module},
        "comfy.model_base": {"MiniMaxH3": BaseModel},
        "comfy.model_management": _management(),
        "comfy.model_patcher": {"ModelPatcher": Patcher},
        "comfy.sd": {"load_lora_for_models": load_lora_for_models},
        "comfy.supported_models": {"MiniMaxH3": Config},
        "comfy.weight_adapter": {"LoRAAdapter": LoRAAdapter},
        "comfy_api.latest": {"ComfyExtension": object, "io": _io()},
        "comfy_execution.utils": {
            "CurrentNodeContext": NodeContext,
            "get_executing_context": lambda: NodeContext.current,
        },
        "comfyui_version": {"__version__": "0.33.0"},
        "folder_paths": _folders(),
    }
    for name, members in modules.items():
        vars(_module(name)).update(members)


def _module(name):
    if name not in sys.modules:
        sys.modules[name] = ModuleType(name)
        parent, _, own = name.rpartition(".")
        if parent:
            setattr(_module(parent), own, sys.modules[name])
    return sys.modules[name]
