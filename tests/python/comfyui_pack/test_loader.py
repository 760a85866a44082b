"""Installing the pack, the node's inputs, and the example workflows."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest
import tomllib
import torch
from harness import (
    FIXTURES,
    LIMIT,
    PACK,
    Loader,
    Refusal,
    a_call,
    comfy,
    error,
    euler_error,
    folder_paths,
    folders,
    import_pack,
    load,
    once,
)

import ditfuse

EXAMPLES = ["first_and_last_frame", "references", "text_to_video", "turbo_lora"]


def inputs():
    return {entry.id: entry for entry in Loader.define_schema().inputs}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("comfy.safetensors", "t2va"),
        ("official/model.safetensors.index.json", "t2va"),
        ("diffusers/diffusion_pytorch_model.safetensors.index.json", "t2va"),
        ("comfy_pruned.safetensors", "t2va.pruned"),
        ("quantised/pruned_q8_0.gguf", "quantised/t2va.q8_0"),
        ("quantised/pruned_nvfp4.safetensors", "quantised/t2va.nvfp4"),
    ],
)
def test_each_layout_gives_its_reference(name, expected):
    assert euler_error(load(name), expected) <= LIMIT


def test_models_are_listed_once_each_and_other_loaders_lists_stay(tmp_path):
    offered = ["a.gguf", "b.safetensors", "c-00001-of-00002.gguf", "d/m.safetensors.index.json"]
    others = ["c-00002-of-00002.gguf", "d/m-00001-of-00002.safetensors", "d/config.json", "e.ckpt"]
    (tmp_path / "d").mkdir()
    for name in offered + others:
        (tmp_path / name).touch()
    (tmp_path / "broken.gguf").symlink_to("nowhere")
    with folders(tmp_path):
        assert inputs()["unet_name"].options == offered
        assert ".gguf" not in folder_paths.folder_names_and_paths["diffusion_models"][1]


@pytest.mark.parametrize("name", ["../comfy.safetensors", str(FIXTURES / "comfy.safetensors")])
def test_a_free_path_is_not_opened(name):
    folder = FIXTURES / "quantised"
    assert (folder / name).exists()
    with pytest.raises(FileNotFoundError, match="diffusion_models"):
        load(name, folder)
    with pytest.raises(FileNotFoundError, match="loras"):
        load(lora_name=name)
    with pytest.raises(FileNotFoundError, match="loras"):
        load(time_embedding=name)


def test_a_replaced_file_is_loaded_again(tmp_path):
    def fingerprint_of(source):
        os.replace(shutil.copy(FIXTURES / source, tmp_path / "new"), tmp_path / "m.safetensors")
        return Loader.fingerprint_inputs(unet_name="m.safetensors", attention="auto")

    with folders(tmp_path):
        first = fingerprint_of("comfy.safetensors")
        assert first == Loader.fingerprint_inputs(unet_name="m.safetensors")
        assert first != fingerprint_of("comfy_pruned.safetensors")


@pytest.mark.parametrize("name", ["attention", "precision", "qkv_layout", "lora_qkv_layout"])
def test_the_choices_are_the_librarys(name):
    takes = ditfuse._options.options_of(ditfuse._library.TASK_TRANSFORMER)[name.replace("_", "-")]
    assert {*inputs()[name].options} == {"auto", *takes.split("|")}


@pytest.mark.parametrize(
    "choice", [{"attention": "int8"}, {"precision": "bf16"}, {"qkv_layout": "interleaved"}]
)
def test_a_choice_reaches_the_library(choice):
    warnings.filterwarnings("ignore", message="ditfuse: qkv_proj is read as interleaved")
    assert error(once(load(**choice), a_call()), once(load(), a_call())) > 10 * LIMIT


def test_what_is_no_video_model_is_refused(tmp_path):
    command = ["ditfuse", "synth", "--still", "-o", tmp_path / "image.safetensors"]
    subprocess.run(command, check=True, capture_output=True)
    with pytest.raises(Refusal, match="MiniMax-H3-Image"):
        load("image.safetensors", tmp_path)
    with pytest.raises(Refusal, match="lora.safetensors"):
        load("quantised/lora.safetensors")


def test_a_device_that_ditfuse_lacks_is_refused(monkeypatch):
    monkeypatch.setattr(comfy.model_management, "get_torch_device", lambda: torch.device("mps"))
    with pytest.raises(Refusal, match="ComfyUI runs on mps"):
        load()


def start(folder=PACK):
    return asyncio.run(import_pack(folder, "another_pack").comfy_entrypoint())


@pytest.mark.parametrize(
    ("module", "stand_in", "message"),
    [
        ("comfyui_version", SimpleNamespace(__version__="0.9.12"), "0.33.0 or later.*0.9.12"),
        ("comfyui_version", None, "0.33.0 or later"),
        ("ditfuse", None, "did not load.*pip install"),
        ("ditfuse", SimpleNamespace(), "older than its node pack"),
        ("ditfuse", sys.modules["pack"], "rename the folder"),
    ],
)
def test_a_missing_dependency_is_named(module, stand_in, message, monkeypatch):
    monkeypatch.setitem(sys.modules, module, stand_in)
    with pytest.raises(ImportError, match=message):
        start()


@pytest.mark.parametrize("install", [shutil.copytree, os.symlink])
def test_a_folder_named_ditfuse_does_not_hide_the_wheel(install, tmp_path):
    install(PACK, tmp_path / "ditfuse")
    program = """
import runpy, sys
sys.path.insert(0, sys.argv[1])
runpy.run_path(sys.argv[1] + "/ditfuse/dependencies.py")["import_wheel"]()
print(sys.modules["ditfuse"].__file__, sys.path[0])
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert printed.split() == [ditfuse.__file__, str(tmp_path)]


def test_the_registrys_entry_matches_the_wheel():
    entry = tomllib.loads((PACK / "pyproject.toml").read_text())
    assert entry["project"]["version"] == ditfuse.__version__
    assert entry["project"]["dependencies"] == [f"ditfuse>={ditfuse.__version__}"]
    least = ".".join(map(str, sys.modules["pack.dependencies"].LEAST_COMFYUI))
    assert entry["tool"]["comfy"]["requires-comfyui"] == f">={least}"


def test_every_example_is_tested():
    assert sorted(path.stem for path in (PACK / "example_workflows").glob("*.json")) == EXAMPLES


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_fits_the_nodes_schema(name):
    workflow = json.loads((PACK / f"example_workflows/{name}.json").read_text())
    nodes = {node["id"]: node for node in workflow["nodes"]}
    (loader,) = [n for n in nodes.values() if n["type"] == Loader.define_schema().node_id]
    values = dict(zip(inputs(), loader["widgets_values"], strict=True))
    assert values.pop("unet_name").endswith(".safetensors")
    for key, value in values.items():
        entry = inputs()[key]
        assert value == (entry.options[0] if hasattr(entry, "options") else entry.default)
    assert loader["outputs"][0]["links"]
    for link, source, output, target, slot, kind in workflow["links"]:
        start, end = nodes[source]["outputs"][output], nodes[target]["inputs"][slot]
        assert link in start["links"] and link == end["link"]
        assert start["type"] == end["type"] == kind
