"""Whole workflows on a real ComfyUI's server, with its own loader and with ours."""

import json
import time

import pytest
from harness import CHECKOUT, LIMIT, PACK, cases_folder, error
from live_server import DIT, serve
from safetensors.torch import load_file
from serving import wait_for

if not CHECKOUT:
    pytest.skip("DITFUSE_TEST_COMFYUI is not set", allow_module_level=True)
CASES = cases_folder()
DECODING = ("frames", "sound", "video", "save")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("comfyui"), CASES) as started:
        yield started


def node(kind, **inputs):
    return {"class_type": kind, "inputs": inputs}


def workflow(ours, *edits, decode=False):
    graph = json.loads((CASES / "comfyui/workflow.api.json").read_text())
    if ours:
        graph["model"] = node("DitfuseLoader", unet_name=DIT, attention="auto", precision="f32")
    for edit in edits:
        edit(graph)
    return {key: value for key, value in graph.items() if decode or key not in DECODING}


def setting(key, **inputs):
    return lambda graph: graph[key]["inputs"].update(inputs)


def patch(kind, **inputs):
    def edit(graph):
        key = f"patch {len(graph)}"
        graph[key] = node(kind, model=graph["guider"]["inputs"]["model"], **inputs)
        graph["guider"]["inputs"]["model"] = graph["sigmas"]["inputs"]["model"] = [key, 0]

    return edit


def lora(name, strength, kind="LoraLoaderModelOnly"):
    return patch(kind, lora_name=f"{name}.safetensors", strength_model=strength)


def negative(prompt):
    def edit(graph):
        graph["negative"] = node("CLIPTextEncode", clip=["clip", 0], text=prompt)
        prompts = {"positive": ["prompt", 0], "negative": ["negative", 0]}
        model = graph["guider"]["inputs"]["model"]
        graph["guider"] = node("CFGGuider", model=model, cfg=3.0, **prompts)

    return edit


def media(graph):
    graph["picture"] = node("LoadImage", image="picture.png")
    graph["film"] = node("RepeatImageBatch", image=["picture", 0], amount=5)
    graph["tone"] = node("EmptyAudio", duration=0.3, sample_rate=32000, channels=2)


def guide(graph):
    graph["guide"] = node(
        "MiniMaxH3AddGuide",
        positive=["prompt", 0],
        latent=["prompt", 1],
        vae=["vae", 0],
        audio_vae=["audio_vae", 0],
        image=["film", 0],
        audio=["tone", 0],
        frame_idx=9,
    )
    graph["guider"]["inputs"]["conditioning"] = ["guide", 0]


def references(graph):
    graph["prompt"]["class_type"] = "MiniMaxH3ReferenceToVideo"
    graph["prompt"]["inputs"] |= {
        "audio_vae": ["audio_vae", 0],
        "ref_image_size": "match",
        "ref_images.ref_image_0": ["picture", 0],
        "ref_videos.ref_video_0": ["film", 0],
        "ref_video_audios.ref_video_audio_0": ["tone", 0],
        "ref_audios.ref_audio_0": ["tone", 0],
    }


def mask(graph):
    graph["half"] = node("SolidMask", value=0.5, width=96, height=64)
    graph["masked"] = node("SetLatentNoiseMask", samples=["prompt", 1], mask=["half", 0])
    graph["sample"]["inputs"]["latent_image"] = ["masked", 0]


def second_sampler(graph):
    """The last three steps run on another clone, with a LoRA of its own."""
    graph["split"] = node("SplitSigmas", sigmas=["sigmas", 0], step=3)
    sample = graph["sample"]["inputs"]
    graph["first"] = node("SamplerCustomAdvanced", **sample | {"sigmas": ["split", 0]})
    graph["other"] = node(
        "LoraLoaderModelOnly", model=["model", 0], lora_name="turbo.safetensors", strength_model=-1
    )
    graph["later"] = node("BasicGuider", model=["other", 0], conditioning=["prompt", 0])
    graph["quiet"] = node("DisableNoise")
    sample.update(
        sigmas=["split", 1], guider=["later", 0], noise=["quiet", 0], latent_image=["first", 0]
    )


SAMPLERS = "euler euler_ancestral heun dpm_2 dpmpp_2m dpmpp_2m_sde uni_pc er_sde".split()
EASY_CACHE = {"reuse_threshold": 3.0, "start_percent": 0.15, "end_percent": 0.95, "verbose": False}
VARIANTS = {
    **{name: [setting("sampler", sampler_name=name)] for name in SAMPLERS},
    "another prompt": [setting("prompt", prompt="A red kite climbs over dry sand. Gulls cry.")],
    "another seed": [setting("noise", noise_seed=7)],
    "denoise 0.5": [setting("sigmas", denoise=0.5)],
    "shifts": [patch("MiniMaxH3SigmaShift", shift_video=6.0, shift_audio=2.0)],
    "CFG": [negative("blurry")],
    "CFG with prompts of one length": [negative("A red kite climbs over dry sand. Gulls cry.")],
    "a LoRA": [lora("style", 0.7)],
    "two LoRAs": [lora("style", 0.7), lora("turbo", -0.4)],
    "two samplers": [lora("style", 1.0), second_sampler],
    "EasyCache": [patch("EasyCache", **EASY_CACHE)],
    "keyframes": [media, setting("prompt", first_frame=["picture", 0], last_frame=["picture", 0])],
    "a guide": [media, guide],
    "references and a guide": [media, references, guide],
    "a mask": [mask],
    "an odd size": [setting("prompt", width=80, height=48)],
}


def test_the_recorded_workflow_gives_the_recorded_clip(server):
    got = server.latents(workflow(True, decode=True))
    recorded = load_file(CASES / "comfyui/e2e_t2va.safetensors")
    stock = error(got, server.latents(workflow(False)))
    recording = error(got, [recorded["result_video"], recorded["result_audio"]])
    print(f"\nerror of the workflow {stock:.1e}, and against its recording {recording:.1e}")
    assert stock <= LIMIT and recording <= LIMIT
    (clip,) = (server.folder / "output").glob("h3*.mp4")
    assert clip.stat().st_size > 1000


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_stock_loaders_latents(name, server):
    """Each follows a plain run on the same loaded model, of which nothing may be left."""
    plain = server.latents(workflow(True))
    got, want = (server.latents(workflow(ours, *VARIANTS[name])) for ours in (True, False))
    print(f"\nerror of {name} {error(got, want):.1e}")
    assert error(got, want) <= LIMIT
    assert got[0].shape != plain[0].shape or error(got, plain) > 10 * LIMIT


def hook(graph):
    strengths = {"strength_model": 1.0, "strength_clip": 0.0}
    graph["hook"] = node("CreateHookLora", lora_name="style.safetensors", **strengths)
    graph["hooked"] = node(
        "ConditioningSetProperties",
        cond_NEW=["prompt", 0],
        hooks=["hook", 0],
        strength=1.0,
        set_cond_area="default",
    )
    graph["guider"]["inputs"]["conditioning"] = ["hooked", 0]


def dual_guider(graph):
    negative("blurry")(graph)
    graph["guider"]["class_type"] = "DualModelGuider"
    graph["guider"]["inputs"]["model_negative"] = ["model", 0]


def add_stock_model(graph):
    graph["stock"] = node("UNETLoader", unet_name=DIT, weight_dtype="default")
    graph["sum"] = node("ModelMergeAdd", model1=["model", 0], model2=["stock", 0])
    graph["guider"]["inputs"]["model"] = ["sum", 0]


def save_model(graph):
    graph["saved"] = node("ModelSave", model=["model", 0], filename_prefix="model")


SKIPPING = {"double_layers": "1", "single_layers": "", "start_percent": 0.5, "end_percent": 1.0}
REFUSED = {
    "LoraLoaderModelOnly": [lora("unmatched", 1.0)],
    "LoraLoaderBypassModelOnly": [lora("style", 1.0, "LoraLoaderBypassModelOnly")],
    "TorchCompileModel": [patch("TorchCompileModel", backend="inductor")],
    "SkipLayerGuidanceDiT": [patch("SkipLayerGuidanceDiT", scale=3, rescaling_scale=0, **SKIPPING)],
    "SkipLayerGuidanceDiTSimple": [patch("SkipLayerGuidanceDiTSimple", **SKIPPING)],
    "CreateHookLora": [hook],
    "DualModelGuider": [lora("style", 1.0), dual_guider],
    "ModelSave": [save_model],
    "ModelMerge node, or one like it": [add_stock_model],
    "ModelMerge": [
        lambda graph: graph.update(
            merged=node("ModelMergeSimple", model1=["model", 0], model2=["model", 0], ratio=0.5)
        ),
        setting("guider", model=["merged", 0]),
    ],
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_node_is_refused_by_its_name_and_harms_no_later_run(name, server):
    event, details = server.end(server.submit(workflow(True, *REFUSED[name], decode=True)))
    assert event == "execution_error"
    assert details["exception_message"].startswith("ditfuse: ")
    assert name in details["exception_message"]
    assert "in _forward" not in "".join(details["traceback"])
    later = setting("noise", noise_seed=len(name))
    got, want = (server.latents(workflow(ours, later)) for ours in (True, False))
    assert error(got, want) <= LIMIT


def test_two_loaders_that_differ_run_two_sets_of_loras(server):
    def second_loader(graph):
        graph["second"] = node("DitfuseLoader", **graph["model"]["inputs"] | {"attention": "exact"})
        graph["guider"]["inputs"]["model_negative"] = ["second", 0]

    def twin_of_the_stock_model(graph):
        graph["second"] = node("UNETLoader", unet_name=twin.name, weight_dtype="default")
        graph["guider"]["inputs"]["model_negative"] = ["second", 0]

    twin = server.folder / "models/diffusion_models/twin.safetensors"
    twin.symlink_to(DIT)
    try:
        edits = lora("style", 1.0), dual_guider
        got = server.latents(workflow(True, *edits, second_loader))
        want = server.latents(workflow(False, *edits, twin_of_the_stock_model))
    finally:
        twin.unlink()
    assert error(got, want) <= LIMIT


def test_cancelling_does_not_wait_for_the_evaluation(server):
    """At 108,000 rows one evaluation takes minutes."""
    loaded = len(server.log())
    job = server.submit(
        workflow(True, setting("prompt", width=1344, height=768, length=362), decode=True)
    )
    wait_for(lambda: "0/6" in server.log()[loaded:], "the first step", 60)
    time.sleep(3)
    start = time.monotonic()
    server.request("/interrupt", {})
    event, details = server.end(job, 30)
    print(f"\ncancelled in {time.monotonic() - start:.1f} s")
    assert (event, details["node_id"]) == ("execution_interrupted", "sample")
    assert error(*(server.latents(workflow(ours)) for ours in (True, False))) <= LIMIT


@pytest.mark.parametrize("flag", ["unload_models", "free_memory"])
def test_a_model_runs_again_after_it_is_unloaded(flag, server):
    def run(ours, seed):
        return server.latents(workflow(ours, lora("style", 0.7), setting("noise", noise_seed=seed)))

    run(True, 1)
    loads = server.log().count("Requested to load DitfuseH3")
    server.request("/free", {flag: True})
    time.sleep(1)
    got = run(True, 2)
    assert server.log().count("Requested to load DitfuseH3") == loads + 1
    assert error(got, run(False, 2)) <= LIMIT


def test_only_our_loader_lists_gguf(server):
    nodes = server.request("/object_info")
    ours = nodes["DitfuseLoader"]["input"]["required"]["unet_name"][1]["options"]
    assert ours == [DIT, "pruned_q8_0.gguf"]
    assert nodes["UNETLoader"]["input"]["required"]["unet_name"][0] == [DIT]


def test_the_examples_are_offered_and_use_nodes_that_exist(server):
    paths = list((PACK / "example_workflows").glob("*.json"))
    offered, nodes = server.request("/workflow_templates"), server.request("/object_info")
    assert paths and sorted(offered["ditfuse"]) == sorted(path.stem for path in paths)
    for path in paths:
        for used in json.loads(path.read_text())["nodes"]:
            outputs = [output["type"] for output in used.get("outputs", [])]
            assert outputs == nodes[used["type"]]["output"]
