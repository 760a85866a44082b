"""Loads the pack as ComfyUI does, on stubs or on the checkout in DITFUSE_TEST_COMFYUI."""

import asyncio
import importlib
import importlib.util
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import stubs
import torch
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[3]
PACK = ROOT / "comfyui"
FIXTURES = ROOT / "tests/fixtures/dit"
LORA = FIXTURES / "quantised/lora.safetensors"
CHECKOUT = os.environ.get("DITFUSE_TEST_COMFYUI")
LIMIT = 2e-5


def import_pack(folder, name):
    spec = importlib.util.spec_from_file_location(name, Path(folder, "__init__.py"))
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _host():
    if CHECKOUT:
        sys.path.insert(0, CHECKOUT)
        importlib.import_module("comfy.cli_args").args.cpu = True
        importlib.import_module("comfy.sd")
    else:
        stubs.install()
    return importlib.import_module("comfy"), importlib.import_module("folder_paths")


comfy, folder_paths = _host()
(Loader,) = asyncio.run(asyncio.run(import_pack(PACK, "pack").comfy_entrypoint()).get_node_list())
Refusal = sys.modules["pack.translation.refusals"].Refusal


def cases_folder():
    if not os.environ.get("DITFUSE_TEST_CASES"):
        pytest.skip("DITFUSE_TEST_CASES is not set", allow_module_level=True)
    return Path(os.environ["DITFUSE_TEST_CASES"])


@contextmanager
def folders(models, loras=LORA.parent):
    with pytest.MonkeyPatch.context() as patch:
        table = folder_paths.folder_names_and_paths
        for kind, folder in (("diffusion_models", models), ("loras", loras)):
            patch.setitem(table, kind, ([str(folder)], table[kind][1]))
        yield


def load(name="comfy.safetensors", models=FIXTURES, loras=LORA.parent, **inputs):
    """The node's MODEL. In F32 unless told otherwise, since `auto` is BF16 on some CPUs."""
    with folders(models, loras):
        return Loader.execute(name, **{"attention": "auto", "precision": "f32", **inputs})[0]


def with_lora(model, tensors=None, strength=1.0):
    tensors = load_file(LORA) if tensors is None else tensors
    return comfy.sd.load_lora_for_models(model, None, tensors, strength, 0)[0]


@contextmanager
def running(model, extra_memory=1e32):
    """One sampler's run. Gives the model's `_forward`."""
    model.partially_load(model.load_device, extra_memory)
    try:
        model.pre_run()
        with torch.inference_mode():
            yield model.model.diffusion_model._forward
    finally:
        model.cleanup()


def once(model, call):
    with running(model) as forward:
        return forward(**call)


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def a_call(sides=(4, 6), frames=2, sigma=0.7, **others):
    """Keyword arguments for `_forward`."""
    return {
        "x": [normal(1, 1, 24, frames, *sides), normal(2, 1, 32, 2, 8)],
        "timestep": torch.tensor([1000.0 * sigma]),
        "context": normal(3, 1, 5, 64),
        **others,
    }


def error(got, want):
    """The worse stream's relative L2 error. It is NaN, which fails every limit, if any value is."""
    assert [g.shape for g in got] == [w.shape for w in want]
    pairs = ((g.double(), w.double()) for g, w in zip(got, want, strict=True))
    return torch.stack([(g - w).norm() / w.norm() for g, w in pairs]).max().item()


def as_comfyui(video, audio):
    return [torch.as_tensor(video)[None], torch.as_tensor(audio).transpose(0, 1)[None]]


def euler_error(model, expected):
    """Of the fixtures' clip from a prompt, after their four steps, against diffusers' result."""
    request = load_file(FIXTURES / "t2va.request.safetensors")
    schedule = load_file(FIXTURES / "t2va.expected.safetensors")
    sigmas = [schedule[f"sigmas_{stream}"].float() for stream in ("video", "audio")]
    x = as_comfyui(request["video_noise"], request["audio_noise"])
    text, payload = request["conditioning"][None], {"text_token_tags": request["text_tags"]}
    with running(model) as forward:
        for i in range(4):
            out = forward(x, 1000 * sigmas[0][i : i + 1], text, {}, payload)
            x = [a + (s[i + 1] - s[i]) * v for a, s, v in zip(x, sigmas, out, strict=True)]
    want = load_file(FIXTURES / f"{expected}.expected.safetensors")
    return error(x, as_comfyui(want["video"], want["audio"]))
