"""Every call that was recorded from ComfyUI's own model."""

import json

import pytest
from harness import LIMIT, cases_folder, error, load, running, with_lora
from safetensors.torch import load_file

CASES = cases_folder()
CALLS = json.loads((CASES / "comfyui/cases.json").read_text())["calls"]


def with_tensors(value, tensors):
    if isinstance(value, list):
        return [with_tensors(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if "tensor" in value:
        return tensors[value["tensor"]]
    return {key: with_tensors(item, tensors) for key, item in value.items()}


@pytest.mark.parametrize("name", CALLS)
def test_recorded_calls(name):
    case, tensors = CALLS[name], load_file(CASES / f"comfyui/{name}.safetensors")
    model = load(models=CASES / "dit")
    if "lora_strength" in case:
        lora = load_file(CASES / "dit/quantised/lora.safetensors")
        model = with_lora(model, lora, case["lora_strength"])
    options = {**case["transformer_options"], "sample_sigmas": tensors["sigmas"]}
    payload = with_tensors(case["payload"], tensors)
    calls = [key.removesuffix("timestep") for key in tensors if key.endswith(".timestep")]
    assert len(calls) == case["steps"]
    with running(model) as forward:
        for call in calls:
            x = [tensors[call + "video"], tensors[call + "audio"]]
            got = forward(x, tensors[call + "timestep"], tensors["context"], options, payload)
            found = error(got, [tensors[call + "out_video"], tensors[call + "out_audio"]])
            print(f"\nerror of {name} {call} {found:.1e}")
            assert found <= LIMIT
