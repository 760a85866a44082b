from pathlib import Path

import numpy as np
import pytest

import ditfuse as df

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODELS = {
    "models": FIXTURES / "pipeline/tiny-h3/FL2VA",
    "diffusion_model": FIXTURES / "dit/comfy_pruned.safetensors",
}
WINDOWS = {"width": 32, "height": 32, "steps": 1, "window": 22, "overlap": 5}


def test_a_list_of_prompts_gives_the_film_of_a_file_of_them(tmp_path):
    (tmp_path / "prompts.txt").write_text("a fox\na dog\n")
    paths = [tmp_path / "listed.safetensors", tmp_path / "read.safetensors"]
    report = df.generate(None, paths[0], window_prompts=["a fox", "a dog"], **MODELS, **WINDOWS)
    df.generate(None, paths[1], window_prompts=tmp_path / "prompts.txt", **MODELS, **WINDOWS)
    assert [window["first_frame"] for window in report["windows"]] == [0, 17]
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_a_clip_is_extended_as_its_file_is(tmp_path):
    with df.Pipeline(**MODELS, steps=1) as pipeline:
        clip = pipeline.generate("a fox", width=32, height=32, frames=5)
        clip.save(tmp_path / "clip.safetensors")
        longer = pipeline.generate("it leaps", extend=clip, frames=17)
        same = pipeline.generate("it leaps", extend=tmp_path / "clip.safetensors", frames=17)
        with pytest.raises(df.InputError, match="window 2 has no prompt"):
            pipeline.generate(None, window_prompts=["a fox", " "])
        with pytest.raises(TypeError, match="a path or a list"):
            pipeline.generate(None, window_prompts=3)
    assert longer.frames.shape == (22, 32, 32, 3)
    assert longer.waveform.shape == (2, 37 * 800)
    np.testing.assert_array_equal(longer.frames, same.frames)
    np.testing.assert_array_equal(longer.waveform, same.waveform)
