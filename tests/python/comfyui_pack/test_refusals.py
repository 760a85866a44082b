"""Patches that ditfuse would ignore. test_server.py makes them with ComfyUI's own nodes."""

import pytest
import torch
from harness import Refusal, a_call, error, load, once, running


class FunControlPatch:
    pass


class SkipLayerGuidanceDiT:
    def execute(self):
        pass


BLOCKS = {"patches_replace": {"dit": {("double_block", 0): FunControlPatch()}}}
SKIP = SkipLayerGuidanceDiT.execute


@pytest.mark.parametrize(
    ("attribute", "entries", "node"),
    [
        ("model_options", {"transformer_options": BLOCKS}, "FunControlPatch"),
        ("model_options", {"transformer_options": {"patches": {"attn1_patch": [SKIP]}}}, "SkipL"),
        ("model_options", {"sampler_post_cfg_function": [print, SKIP]}, "SkipLayerGuidanceDiT"),
        ("model_options", {"sampler_calc_cond_batch_function": SKIP}, "SkipLayerGuidanceDiT"),
        ("injections", {"bypass_lora": []}, "LoraLoaderBypass"),
        ("injections", {"motion": []}, "injects motion"),
        ("hook_patches", {"a hook": {}}, "CreateHookLora"),
        ("wrappers", {"apply_model": {"torch.compile": [print]}}, "TorchCompileModel"),
        ("object_patches", {"diffusion_model": FunControlPatch()}, "FunControlPatch"),
        ("object_patches", {"diffusion_model.blocks.0.attn": SKIP}, "SkipL.*blocks.0.attn"),
        ("weight_wrapper_patches", {"diffusion_model.a.weight": [SKIP]}, "SkipL.*a.weight"),
    ],
)
def test_a_patch_is_refused_by_name_before_any_work(attribute, entries, node):
    base = load()
    model = base.clone()
    getattr(model, attribute).update(entries)
    with pytest.raises(Refusal, match=node):
        model.partially_load(model.load_device, 1e32)
    with pytest.raises(Refusal, match=node):
        model.pre_run()
    assert error(once(base, a_call()), once(load(), a_call())) == 0


@pytest.mark.parametrize(
    ("arguments", "node"),
    [({"transformer_options": BLOCKS}, "FunControlPatch"), ({"control": {}}, "ControlNetApply")],
)
def test_what_comes_only_with_a_call_is_refused_there(arguments, node):
    with running(load()) as forward, pytest.raises(Refusal, match=node):
        forward(**a_call(**arguments))


def test_no_node_can_take_the_layers_for_missing():
    dit = load().model.diffusion_model
    assert not hasattr(dit, "double_blocks")
    with pytest.raises(Refusal, match="LoraLoaderBypass.*diffusion_model.blocks"):
        hasattr(dit, "blocks")


@pytest.mark.parametrize("method", ["state_dict_for_saving", "get_key_patches"])
def test_the_weights_cannot_be_saved_or_merged(method):
    with pytest.raises(Refusal, match="ModelSave, CheckpointSave or a ModelMerge"):
        getattr(load(), method)()


def test_another_attention_kernel_gets_a_warning_that_names_our_input(caplog):
    model = load()
    want = once(model, a_call())
    model.model_options["transformer_options"]["optimized_attention_override"] = print
    assert error(once(model, a_call()), want) == 0
    assert "ModelAttentionBackend" in caplog.text and "set attention on" in caplog.text


def test_harmless_patches_pass_and_belong_to_their_clone():
    base = load()
    model = base.clone()
    model.object_patches["manual_cast_dtype"] = torch.bfloat16
    model.wrappers["diffusion_model"] = {"easycache": [print]}
    model.model_options["transformer_options"]["patches_replace"] = {"dit": {}}
    with running(model):
        assert base.model.manual_cast_dtype == torch.bfloat16
    with running(base):
        assert base.model.manual_cast_dtype is None
