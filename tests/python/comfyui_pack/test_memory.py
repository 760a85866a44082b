"""ComfyUI's memory hooks. A CPU holds nothing, so most of these run on the GPU simulator."""

import gc
import os
import weakref
from pathlib import Path

import pytest
import torch
from harness import (
    FIXTURES,
    LIMIT,
    Refusal,
    a_call,
    comfy,
    error,
    load,
    normal,
    once,
    running,
    with_lora,
)

CPU = torch.device("cpu")


@pytest.fixture
def on_gpu(monkeypatch):
    """ComfyUI has chosen a simulated card. Tensors stay on the host, where the pack puts them."""
    build = Path(os.environ.get("DITFUSE_TEST_BUILD", "build"))
    if not (build / "gpusim/libcuda.so.1").exists():
        pytest.skip(f"{build} has no GPU simulator")
    monkeypatch.setenv("DITFUSE_CUDA_LIBS", str(build / "gpusim"))
    monkeypatch.setenv("DITFUSE_CACHE_DIR", str(build / "test-cache"))  # NVRTC is slow
    monkeypatch.setattr(comfy.model_management, "get_torch_device", lambda: torch.device("cuda:0"))


def test_a_cpu_holds_nothing_and_the_forecast_follows_the_rows():
    model = load()
    once(model, a_call())
    assert model.model_size() == (FIXTURES / "comfy.safetensors").stat().st_size
    assert model.loaded_size() == model.partially_unload(CPU, 1e32) == 0

    required = model.model.memory_required
    small, large = (required([1, 1, 96 * rows]) for rows in (1000, 3000))
    assert 0 < small < large == required([2, 1, 96 * 3000], cond_shapes={"c_crossattn": [[1, 5]]})
    shapes = model.model.extra_conds_shapes(
        cross_attn=normal(0, 1, 600, 64),
        minimax_keyframes=[{"latent": normal(0, 1, 24, 1, 40, 40)}],
        minimax_refs=[{"audio_latent": normal(0, 1, 32, 2, 500)}],
    )
    assert required([1, 1, 96 * 1000], {key: [s] for key, s in shapes.items()}) == large


def test_a_dropped_model_is_freed_without_the_collector():
    model = with_lora(load())
    once(model, a_call())
    engine = weakref.ref(model.engine)
    gc.disable()
    try:
        del model
        assert engine() is None
    finally:
        gc.enable()


def test_the_hooks_move_a_cards_memory_and_never_the_result(on_gpu, monkeypatch):
    emptied = []
    monkeypatch.setattr(comfy.model_management, "soft_empty_cache", lambda: emptied.append(None))
    model = load()
    assert model.loaded_size() == 0
    with running(model) as forward:
        want, busy = forward(**a_call()), model.loaded_size()
    weights = model.loaded_size()
    assert 0 < weights < busy and weights <= model.model_size() and emptied
    assert busy - weights <= model.model.memory_required([1, 1, 24 * 48 + 512])
    assert model.model.device == torch.device("cuda:0")

    model.detach(False)
    assert model.loaded_size() == weights
    freed = model.partially_unload(CPU, 1)
    assert 0 < freed < weights and model.loaded_size() == weights - freed
    model.partially_load(model.load_device, -1.0)
    assert 0 < model.loaded_size() < weights - freed
    model.detach(True)
    assert model.loaded_size() == 0

    with running(model, extra_memory=0.1) as forward:  # as with --novram
        assert error(forward(**a_call()), want) == 0
    assert model.loaded_size() == 0
    once(model, a_call())
    assert model.loaded_size() == weights
    refused = model.clone()
    refused.injections["bypass_lora"] = []
    with pytest.raises(Refusal):
        refused.partially_load(refused.load_device, 1e32)
    assert model.loaded_size() == 0

    model.load_device = CPU  # as SelectModelDevice does
    assert error(once(model, a_call()), want) <= LIMIT
    assert model.loaded_size() == 0
