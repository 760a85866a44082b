"""What other nodes may do to a model, and ditfuse would ignore. Each names the node to remove."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_BYPASS = "LoraLoaderBypass or LoraLoaderBypassModelOnly"
_BYPASS_CURE = "use LoraLoaderModelOnly, as ditfuse runs every LoRA beside the weights anyway"


class Refusal(ValueError):
    def __init__(self, message: str) -> None:
        super().__init__(f"ditfuse: {message}")


def _cannot(node: str, does: str, cure: str = "remove it") -> Refusal:
    return Refusal(
        f"{node} {does}, which ditfuse cannot follow; {cure}, or load the model with "
        "Load Diffusion Model"
    )


def submodule(name: str) -> Refusal:
    return _cannot(
        f"{_BYPASS}, or another node,",
        f"reaches for the PyTorch layer diffusion_model.{name}",
        "remove it (LoraLoaderModelOnly takes a LoRA)",
    )


def weights() -> Refusal:
    return _cannot("ModelSave, CheckpointSave or a ModelMerge node", "reads the model's weights")


def two_clones() -> Refusal:
    return _cannot(
        "DualModelGuider, or a node like it,",
        "runs one loader's model with two sets of LoRAs at once",
        "give each set a loader of its own (ComfyUI merges equal nodes, so set one's attention to "
        "auto, and the other's to exact, or vsa for a FastH3)",
    )


def mismatched(key: str) -> Refusal:
    return _cannot("a node", f"gives {key} other shapes than its keyframes and references have")


def _maker(patch: object) -> str:
    """A node's patch is an object of its own class, or a function defined in one of its methods."""
    return str(getattr(patch, "__qualname__", type(patch).__qualname__)).partition(".")[0]


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    elif value is not None:
        yield value


def _check_block_patches(patches: Iterable[object]) -> None:
    if makers := sorted({_maker(patch) for patch in patches}):
        raise _cannot(" and ".join(makers), "patches the model's blocks")


def _check_options(options: Mapping[str, Any]) -> None:
    _check_block_patches(_leaves([options.get("patches_replace"), options.get("patches")]))


def check_patcher(patcher: Any) -> None:
    """All that can be seen before a run. Its weight patches are for `loras` to judge."""
    options = patcher.model_options
    _check_options(options.get("transformer_options", {}))
    # These nodes add their block patches only in the middle of a run.
    guides = [options.get(f"sampler_{kind}_function") for kind in ("post_cfg", "calc_cond_batch")]
    _check_block_patches(g for g in _leaves(guides) if _maker(g).startswith("SkipLayerGuidanceDiT"))
    if "bypass_lora" in patcher.injections:
        raise _cannot(_BYPASS, "hooks into the model's layers", _BYPASS_CURE)
    for key in patcher.injections:
        raise _cannot(f"the node that injects {key}", "hooks into the model's layers")
    if patcher.hook_patches:
        raise _cannot(
            "CreateHookLora or CreateHookModelAsLora",
            "changes the weights for one prompt",
            "use LoraLoaderModelOnly",
        )
    if any(keyed.get("torch.compile") for keyed in patcher.wrappers.values()):
        raise _cannot("TorchCompileModel", "compiles the model's PyTorch layers")
    for name, patch in patcher.object_patches.items():
        if name.partition(".")[0] == "diffusion_model":
            raise _cannot(f"the node that brings {_maker(patch)}", f"replaces {name}")
    for name, wrappers in patcher.weight_wrapper_patches.items():
        raise _cannot(" and ".join(map(_maker, wrappers)), f"wraps the weight {name}")


def check_call(options: Mapping[str, Any], arguments: Mapping[str, object]) -> None:
    """Hooks and wrappers can add to a call what the patcher did not show."""
    _check_options(options)
    if arguments.get("control") is not None:
        raise _cannot("ControlNetApplyAdvanced, or a node like it,", "adds a ControlNet")
    check_known("the model", {key for key, value in arguments.items() if value is not None}, ())


def check_known(what: str, keys: Iterable[str], known: Iterable[str]) -> None:
    if unknown := sorted(set(keys) - set(known)):
        raise _cannot(
            "a node, or a later ComfyUI,",
            f"gives {what} {', '.join(unknown)}",
            "remove that node, update ditfuse",
        )


def warn_of_attention(options: Mapping[str, Any]) -> None:
    """Only a warning: such a node picks a kernel, and the loader's own choice is still right."""
    if options.get("optimized_attention_override") is not None:
        logging.warning(
            "ditfuse: ModelAttentionBackend, or a node like it, has no effect on this model; "
            "set attention on Load MiniMax H3 (ditfuse) instead"
        )
