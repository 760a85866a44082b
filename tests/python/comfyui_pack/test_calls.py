"""One `_forward`: its inputs, its preparations, sparse attention and the interrupt."""

import functools

import pytest
import torch
from harness import (
    FIXTURES,
    LIMIT,
    Refusal,
    a_call,
    as_comfyui,
    comfy,
    error,
    euler_error,
    load,
    normal,
    once,
    running,
)
from safetensors.torch import load_file, save_file

import ditfuse


@pytest.fixture
def prepared(monkeypatch):
    """Grows by one with each preparation that is made."""
    made, prepare = [], ditfuse.Transformer.prepare

    def counted(*arguments, **options):
        made.append(None)
        return prepare(*arguments, **options)

    monkeypatch.setattr(ditfuse.Transformer, "prepare", counted)
    return made


def full_call():
    payload = {
        "text_token_tags": torch.ones(5, dtype=torch.int64),
        "seed": 2**64 - 1,
        "keyframes": [{"resolved_frame_index": 0, "latent": normal(4, 1, 24, 1, 4, 6)}],
        "refs": [
            {"kind": "image", "latent": normal(5, 1, 24, 1, 2, 4)},
            {"kind": "audio", "audio_latent": normal(6, 1, 32, 2, 3)},
        ],
        "visual_cond_noise_aug": 0.7,
        "audio_cond_noise_aug": 0.8,
    }
    return a_call(
        minimax_payload=payload,
        transformer_options={"uuids": ["the same"]},
        denoise_mask=torch.ones(1, 1, 2, 4, 6),
        audio_denoise_mask=torch.ones(1, 1, 2, 8),
    )


# Where it can, each writes into the same tensor, as a wrapper may.
CHANGES = {
    "prompt": lambda c, p: c["context"][0, -1].neg_(),
    "tags": lambda c, p: p["text_token_tags"][2].zero_(),
    "seed": lambda c, p: p.update(seed=7),
    "size": lambda c, p: c.update(
        x=[normal(1, 1, 24, 7, 4, 6), c["x"][1]], denoise_mask=torch.ones(1, 1, 7, 4, 6)
    ),
    "keyframe": lambda c, p: p["keyframes"][0]["latent"].neg_(),
    "keyframe's place": lambda c, p: p["keyframes"][0].update(resolved_frame_index=4),
    "reference": lambda c, p: p["refs"][1]["audio_latent"].neg_(),
    "reference's shape": lambda c, p: p["refs"][0]["latent"].resize_(1, 24, 1, 4, 2),
    "references' order": lambda c, p: p["refs"].reverse(),
    "video strength": lambda c, p: p.update(visual_cond_noise_aug=0.0),
    "audio strength": lambda c, p: p.update(audio_cond_noise_aug=0.5),
    "video mask": lambda c, p: c["denoise_mask"][:, :, 0].zero_(),
    "audio mask": lambda c, p: c["audio_denoise_mask"][..., :4].zero_(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_input_is_never_served_by_the_old_preparation(change):
    call = full_call()
    with running(load()) as forward:
        before = forward(**call)
        CHANGES[change](call, call["minimax_payload"])
        after = forward(**call)
    assert error(after, once(load(), call)) == 0
    assert change == "size" or error(after, before) > 10 * LIMIT


def test_the_conditions_latents_are_those_that_comfyuis_model_reads():
    model, listed, edited = load(), full_call(), full_call()
    payload = edited["minimax_payload"]
    (keyframe,), (image, sound) = payload["keyframes"], payload["refs"]
    listed["minimax_payload"] |= {
        "cond_video_latents": [keyframe["latent"], image["latent"].neg_()],
        "cond_audio_latents": [sound["audio_latent"].neg_()],
    }
    assert error(once(model, listed), once(model, edited)) == 0
    assert torch.equal(listed["minimax_payload"]["refs"][0]["latent"], -image["latent"])


@pytest.mark.parametrize(("prompts", "preparations"), [(2, 2), (3, 3), (5, 10)])
def test_prompts_in_turn_keep_their_preparations(prompts, preparations, prepared):
    calls = [a_call(context=normal(10 + i, 1, 5, 64)) for i in range(prompts)]
    model = load()
    alone = [once(model, call) for call in calls]
    assert error(alone[0], alone[1]) > 10 * LIMIT
    prepared.clear()
    with running(model) as forward:
        for call, want in 2 * list(zip(calls, alone, strict=True)):
            assert error(forward(**call), want) == 0
    assert len(prepared) == preparations


def test_an_odd_size_wraps_round_and_its_mask_repeats_its_edge():
    mask = torch.zeros(1, 1, 2, 3, 5)
    mask[:, :, :, 0], mask[:, :, 1, :, 0] = 1, 0.5
    call = a_call(sides=(3, 5), sigma=1.0, denoise_mask=mask)
    video = call["x"][0][0][:, :, [0, 1, 2, 0]][..., [0, 1, 2, 3, 4, 0]]
    even_mask = mask[0, 0][:, [0, 1, 2, 2]][..., [0, 1, 2, 3, 4, 4]]
    with ditfuse.Transformer(FIXTURES / "comfy.safetensors", device="cpu", precision="f32") as dit:
        preparation = dit.prepare(call["context"][0], video.shape, 8, video_mask=even_mask)
        v, a = preparation.evaluate(video, call["x"][1][0].transpose(0, 1), 1, 1)
    assert error(once(load(), call), as_comfyui(-v[..., :3, :5], -a)) == 0


def test_a_level_audio_mask_is_a_lower_audio_sigma():
    """At sigma 0.5 with no shift on the video, a shift of 1/3 halves the audio's."""

    def shifts(audio):
        return {"minimax_h3_sigma_shift_video": 1.0, "minimax_h3_sigma_shift_audio": audio}

    model, mask = load(), torch.full((1, 1, 2, 8), 0.5)
    masked = once(model, a_call(sigma=0.5, transformer_options=shifts(1), audio_denoise_mask=mask))
    assert error(masked, once(model, a_call(sigma=0.5, transformer_options=shifts(1 / 3)))) <= LIMIT
    assert error(masked, once(model, a_call(sigma=0.5, transformer_options=shifts(1)))) > 10 * LIMIT


def test_shifts_that_a_node_sets_on_the_model_count():
    options = {"minimax_h3_sigma_shift_video": 6.0, "minimax_h3_sigma_shift_audio": 5.0}
    model = load()
    want = once(model, a_call(transformer_options=options))
    dit = model.model.diffusion_model
    dit.sigma_shift_video, dit.sigma_shift_audio = options.values()
    assert error(once(model, a_call()), want) == 0


def test_results_are_new_tensors_of_the_latents_type():
    model, call = load(), a_call()
    rounded = [x.bfloat16() for x in call["x"]]
    got = once(model, {**call, "x": rounded})
    want = once(model, {**call, "x": [x.float() for x in rounded]})
    assert isinstance(got, list) and [g.dtype for g in got] == [torch.bfloat16] * 2
    assert error(got, [w.bfloat16() for w in want]) == 0


def test_rounding_does_not_take_a_sigma_beyond_1():
    options = {"minimax_h3_sigma_shift_video": 0.1, "minimax_h3_sigma_shift_audio": 0.3}
    model, call = load(), a_call(transformer_options=options)
    call["timestep"] = torch.tensor([1000.0001])
    assert error(once(model, call), once(model, a_call(sigma=1.0))) <= LIMIT


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"x": [normal(1, 2, 24, 2, 4, 6), normal(2, 2, 32, 2, 8)]}, "a batch of 1"),
        ({"x": normal(1, 1, 24, 2, 4, 6)}, "both video and audio"),
        ({"timestep": torch.tensor([1100.0])}, "sigma 1.1"),
        ({"timestep": torch.tensor([torch.nan])}, "sigma nan"),
        ({"new_argument": 1}, "gives the model new_argument"),
        ({"minimax_payload": {"new_key": 1}}, "gives the model new_key"),
        ({"minimax_payload": {"cond_audio_latents": [normal(1, 1, 32, 2, 3)]}}, "other shapes"),
        ({"minimax_payload": {"refs": [{"kind": "mesh"}]}}, "the kind mesh"),
        ({"minimax_payload": {"keyframes": [{"new_key": 1}]}}, "gives a keyframe new_key"),
        ({"minimax_payload": {"keyframes": [{"resolved_frame_index": 0.5}]}}, "a whole one"),
        (
            {"minimax_payload": {"refs": [{"kind": "image", "latent": normal(1, 1, 24, 1, 3, 4)}]}},
            "multiples of 32",
        ),
    ],
)
def test_a_call_that_cannot_be_followed_is_refused(changed, message, prepared):
    with pytest.raises(Refusal, match=message):
        once(load(), a_call(**changed))
    assert not prepared


def test_the_interrupt_stops_an_evaluation_and_the_model_goes_on(monkeypatch):
    model, management = load(), comfy.model_management
    want = once(model, a_call())
    asked, interrupted = [], management.processing_interrupted

    def interrupt_once_under_way():
        asked.append(None)
        management.interrupt_current_processing(len(asked) >= 2)
        return interrupted()

    with monkeypatch.context() as patch, running(model) as forward:
        patch.setattr(management, "processing_interrupted", interrupt_once_under_way)
        with pytest.raises(management.InterruptProcessingException):
            forward(**a_call())
    assert len(asked) == 2 and not interrupted()
    assert error(once(model, a_call()), want) == 0


@pytest.fixture(scope="module")
def deep_model(tmp_path_factory):
    """Loads the fixture with a third block, as Sol leaves the first two dense."""
    folder, tensors = tmp_path_factory.mktemp("deep"), load_file(FIXTURES / "comfy.safetensors")
    for name in [name for name in tensors if name.startswith("blocks.0.")]:
        tensors[name.replace("blocks.0.", "blocks.2.")] = tensors[name].clone()
    save_file(tensors, folder / "deep.safetensors")
    return functools.partial(load, "deep.safetensors", folder)


@pytest.mark.parametrize(
    ("steps", "at", "is_dense"),
    [
        (10, 0, True),
        (10, 1, True),
        (10, 1.9, True),  # a sampler's evaluation between two sigmas
        (10, 2, False),
        (10, 10, False),
        (30, 5, True),
        (30, 6, False),
        (2000, 399, True),
        (2000, 400, False),
        (None, 9, True),
    ],
)
def test_sol_keeps_the_first_fifth_of_the_samplers_steps_dense(steps, at, is_dense, deep_model):
    def shifted(step):
        even = 1 - step / (steps or 10)
        return 12 * even / (1 + 11 * even)

    sigmas = steps and {"sample_sigmas": torch.tensor([shifted(i) for i in range(steps + 1)])}
    call = a_call(sides=(24, 24), frames=7, transformer_options=sigmas)
    call["timestep"] = 1000 * torch.tensor([shifted(at)])
    found = error(once(deep_model(attention="sol"), call), once(deep_model(), call))
    assert found == 0 if is_dense else found > 10 * LIMIT


def test_fasth3_gets_vsa(tmp_path):
    tensors = load_file(FIXTURES / "comfy.safetensors")
    for block in range(2):  # the fixtures' gates are the K projections
        k = tensors[f"blocks.{block}.attn.qkv_proj.weight"].chunk(3)[1]
        tensors[f"blocks.{block}.attn.to_gate_compress.weight"] = k.clone()
    named = "fastvideo_fasth3_8step_v2.safetensors"
    for name in (named, "renamed.safetensors"):
        save_file(tensors, tmp_path / name)
    renamed = functools.partial(load, "renamed.safetensors", tmp_path)
    assert euler_error(renamed(vsa_sparsity=0.6), "t2va.vsa") <= LIMIT

    call = a_call(sides=(24, 24), frames=7)
    by_name = once(load(named, tmp_path), call)
    assert error(by_name, once(renamed(vsa_sparsity=0.8), call)) == 0
    assert error(by_name, once(renamed(vsa_sparsity=0.9), call)) > 10 * LIMIT
    with pytest.raises(Refusal, match="On the loader, --vsa-sparsity is vsa_sparsity"):
        renamed()
    with pytest.raises(Refusal, match="trained with VSA"):
        load(named, tmp_path, attention="int8")
