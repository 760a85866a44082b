"""ComfyUI's LoRA loaders on the pack's model, and the loader's own input."""

import logging

import pytest
import torch
from harness import (
    FIXTURES,
    LIMIT,
    LORA,
    Refusal,
    a_call,
    comfy,
    error,
    euler_error,
    load,
    normal,
    once,
    running,
    with_lora,
)
from safetensors.torch import load_file, save_file

FC2 = "diffusion_model.blocks.0.mlp.fc2"


def pair(stem=FC2, seed=0, rank=4):
    return {
        f"{stem}.lora_A.weight": normal(seed, rank, 128) / 8,
        f"{stem}.lora_B.weight": normal(seed + 1, 32, rank) / 8,
    }


def adapter(mid=None, dora_scale=None, reshape=None):
    down, up = pair().values()
    return comfy.weight_adapter.LoRAAdapter(set(), (up, down, None, mid, dora_scale, reshape))


def test_a_lora_on_int8_weights_gives_the_reference():
    model = with_lora(load("quantised/pruned_int8_convrot.safetensors"))
    assert euler_error(model, "quantised/t2va.int8_convrot.lora") <= LIMIT


@pytest.mark.parametrize(
    "name",
    ["quantised/pruned_q8_0.gguf", "diffusers/diffusion_pytorch_model.safetensors.index.json"],
)
def test_other_layouts_take_a_lora_as_ditfuse_reads_its_file(name):
    got = once(with_lora(load(name), strength=0.7), a_call())
    assert error(got, once(load(name, lora_name=LORA.name, lora_strength=0.7), a_call())) <= LIMIT
    assert error(got, once(load(name), a_call())) > 10 * LIMIT


def test_stacked_loras_equal_merged_weights(tmp_path):
    weights, model = load_file(FIXTURES / "comfy.safetensors"), load()
    merged = weights["blocks.0.mlp.fc2.weight"].double()
    stack = [(0.7, 4, None, torch.float32), (-1.5, 2, 3, torch.bfloat16), (2, 8, 1, torch.float16)]
    for seed, (strength, rank, alpha, dtype) in enumerate([*stack, (0, 4, None, torch.float32)]):
        tensors = {name: t.to(dtype) for name, t in pair(seed=2 * seed, rank=rank).items()}
        down, up = tensors.values()
        merged += strength * (alpha or rank) / rank * up.double() @ down.double()
        alphas = {f"{FC2}.alpha": torch.tensor(float(alpha))} if alpha else {}
        model = with_lora(model, tensors | alphas, strength)
    save_file(weights | {"blocks.0.mlp.fc2.weight": merged.float()}, tmp_path / "merged.sft")
    assert error(once(model, a_call()), once(load("merged.sft", tmp_path), a_call())) <= LIMIT


def test_clones_share_the_model_and_keep_their_own_loras():
    makers = [lambda m: m, with_lora, lambda m: with_lora(m, strength=0.5)]
    makers.append(lambda m: with_lora(m, pair()))
    alone, base = [once(make(load()), a_call()) for make in makers], load()
    assert all(error(a, b) > 10 * LIMIT for i, a in enumerate(alone) for b in alone[:i])
    clones = [make(base) for make in makers]
    for i in (1, 0, 2, 1, 3, 3, 0):
        assert clones[i].model is base.model
        assert error(once(clones[i], a_call()), alone[i]) == 0


def test_patches_that_change_under_one_uuid_are_followed():
    model = with_lora(load(), pair())
    before = once(model, a_call())
    model.patches[f"{FC2}.weight"] *= 2
    after = once(model, a_call())
    assert error(after, once(with_lora(load(), pair(), 2), a_call())) <= LIMIT
    assert error(after, before) > 10 * LIMIT


def test_the_loaders_own_lora_stays_under_comfyuis():
    both = with_lora(load(lora_name=LORA.name), pair())
    want = once(with_lora(with_lora(load()), pair()), a_call())
    assert error(once(both, a_call()), want) <= LIMIT


def test_two_sets_of_loras_at_once_are_refused():
    base = load()
    with running(base), pytest.raises(Refusal, match="DualModelGuider.*merges equal nodes"):
        once(with_lora(base), a_call())


DIFFUSERS = pair("transformer.transformer_blocks.0.ff.net.2")


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (DIFFUSERS, "leave out 2 of this LoRA's tensors, such as transformer.*lora_name"),
        (pair() | pair("diffusion_model.blocks.9.mlp.fc2"), "leave out 2 .*blocks.9"),
        (pair("lora_te_layers_0"), "matches nothing"),
        (pair() | {f"{FC2}.dora_scale": torch.ones(32, 1)}, "has a dora_scale"),
        ({"diffusion_model.blocks.0.norm1.diff": torch.ones(32)}, "with a diff"),
        (pair() | {"diffusion_model.condition_proj.diff_b": torch.ones(32)}, "bias with a diff"),
    ],
)
@pytest.mark.parametrize("level", [logging.INFO, logging.ERROR])
def test_a_lora_is_refused_if_any_of_it_would_be_lost(tensors, message, level, caplog):
    caplog.set_level(level)
    model = load()
    with pytest.raises(Refusal, match=f"LoraLoaderModelOnly .*{message}"):
        with_lora(model, tensors)
    assert error(once(model.clone(), a_call()), once(load(), a_call())) == 0


def test_a_node_that_clones_before_it_matches_loses_nothing_either():
    model = load().clone()
    model.model.state_dict()
    logging.warning("lora key not loaded: transformer.proj_in.lora_A.weight")
    with pytest.raises(Refusal, match="leave out 1 of this LoRA's tensors"):
        model.add_patches({f"{FC2}.weight": adapter()})


def test_the_loader_takes_what_comfyui_cannot_match(tmp_path):
    save_file(DIFFUSERS, tmp_path / "peft.safetensors")
    got = once(load(loras=tmp_path, lora_name="peft.safetensors"), a_call())
    assert error(got, once(with_lora(load(), pair()), a_call())) <= LIMIT


def test_a_diffsynth_loras_order_is_asked_for_and_is_its_alone(tmp_path):
    stem, down, up = "blocks.0.attn.qkv_proj", normal(0, 4, 32) / 8, normal(1, 768, 4)
    by_head = up.view(3, 2, 128, 4).transpose(0, 1).reshape(768, 4)
    tensors = {f"{stem}.lora_A.default.weight": down, f"{stem}.lora_B.default.weight": by_head}
    save_file(tensors, tmp_path / "diffsynth.sft")
    inputs = {"loras": tmp_path, "lora_name": "diffsynth.sft"}
    with pytest.raises(Refusal, match="--lora-qkv-layout is lora_qkv_layout"):
        load(**inputs)
    planar = {f"diffusion_model.{stem}.lora_{h}.weight": t for h, t in (("A", down), ("B", up))}
    got = once(with_lora(load(**inputs, lora_qkv_layout="interleaved"), planar), a_call())
    assert error(got, once(with_lora(load(), planar, 2), a_call())) <= LIMIT


@pytest.mark.parametrize("by_the_loader", [True, False])
def test_a_pruned_model_takes_full_width_adaln_with_a_time_embedding(by_the_loader, tmp_path):
    pruned, stem = "comfy_pruned.safetensors", "diffusion_model.blocks.0.adaln_proj.linear"
    basis, down, up = normal(0, 16, 8), normal(1, 4, 16) / 8, normal(2, 576, 4) / 8
    grid = load_file(FIXTURES / pruned)["adaln_t_table"].float() @ basis.T
    wide = {f"{stem}.lora_A.weight": down, f"{stem}.lora_B.weight": up}
    save_file({"silu_t_emb_grid": grid}, tmp_path / "grid.sft")
    save_file(wide, tmp_path / "wide.sft")

    def run(**inputs):
        if by_the_loader:
            return once(load(pruned, loras=tmp_path, lora_name="wide.sft", **inputs), a_call())
        return once(with_lora(load(pruned, loras=tmp_path, **inputs), wide), a_call())

    with pytest.raises(Refusal, match="--time-embedding is time_embedding"):
        run()
    want = once(with_lora(load(pruned), wide | {f"{stem}.lora_A.weight": down @ basis}), a_call())
    assert error(run(time_embedding="grid.sft"), want) <= LIMIT
    assert error(once(load(pruned), a_call()), want) > 10 * LIMIT


def test_the_text_encoders_part_of_a_lora_is_not_missed():
    got = once(with_lora(load(), pair() | pair("lora_te_layers_0")), a_call())
    assert error(got, once(with_lora(load(), pair()), a_call())) == 0


def test_another_nodes_dropped_keys_are_not_ours():
    from comfy_execution.utils import CurrentNodeContext

    model = load()
    with CurrentNodeContext("prompt", "lists the weights"):
        model.model.state_dict()
    with CurrentNodeContext("prompt", "patches another model"):
        logging.warning("lora key not loaded: lora_unet_down_blocks_0.alpha")
    with CurrentNodeContext("prompt", "shifts our model"):
        assert model.clone().model is model.model


def test_a_lora_of_another_shape_is_refused_before_the_run():
    model = with_lora(load(), pair("diffusion_model.blocks.0.mlp.fc1"))
    with pytest.raises(Refusal, match="LoraLoaderModelOnly do not fit this model.*fc1"):
        model.partially_load(model.load_device, 1e32)


class LoKrAdapter:
    pass


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ((1, LoKrAdapter(), 1, None, None), "LoraLoader.*LoKrAdapter"),
        ((1, adapter(mid=torch.ones(4, 4)), 1, None, None), "LoraLoader.*has a mid"),
        ((1, adapter(reshape=[64, 128]), 1, None, None), "LoraLoader.*has a reshape"),
        ((1, adapter(), 1, (0, 0, 16), None), "LoraLoader.*offset"),
        ((1, adapter(), 1, None, torch.neg), "LoraLoader.*function"),
        ((1, adapter(), 0.5, None, None), "ModelMerge"),
        ((0, adapter(), 0.5, None, None), "ModelMerge"),
        ((1, [(torch.ones(32, 128), None)], 1, None, None), "ModelMerge"),
    ],
)
def test_other_patches_of_weights_are_refused(entry, message):
    model, key = load(), f"{FC2}.weight"
    strength, patch, strength_model, offset, function = entry
    with pytest.raises(Refusal, match=message):
        model.add_patches({(key, offset, function): patch}, strength, strength_model)
    model.patches[key] = [entry]
    with pytest.raises(Refusal, match=message):
        model.pre_run()
