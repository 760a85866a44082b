import io
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import ditfuse as df
from ditfuse._library import TASK_DENOISE
from ditfuse._options import settings_of

FIXTURES = Path(__file__).parents[1] / "fixtures"
DIT = FIXTURES / "dit/comfy_pruned.safetensors"
REQUEST = FIXTURES / "dit/tiny.request.safetensors"
MODELS = FIXTURES / "pipeline/tiny-h3/FL2VA"
SMALL = {"models": MODELS, "diffusion_model": DIT, "width": 64, "height": 32, "frames": 22}


def test_a_prompt_gives_a_clip_and_so_do_its_latents(tmp_path):
    seen = []
    clip, again, latents = (tmp_path / name for name in ("a.mp4", "b.mp4", "latents"))
    with pytest.warns(RuntimeWarning, match="a test model that stops after 3 layers"):
        report = df.generate(
            "né", clip, steps=2, save_latents=latents, progress=seen.append, **SMALL
        )
    assert (report["frames"], report["steps"]) == (22, 2)
    assert {p.step for p in seen if p.stage == "denoising"} == {1, 2}
    assert {"decoding audio", "decoding video"} <= {p.stage for p in seen}
    df.decode(latents, again, models=MODELS)
    assert clip.read_bytes() == again.read_bytes()


def test_references_keep_their_order(tmp_path):
    with pytest.raises(df.InputError, match=r"first\.mp4"):
        references = [("video", tmp_path / "first.mp4"), ("image", tmp_path / "second.png")]
        df.generate("a", None, references=references, dry_run=True, **SMALL)


def throw(_):
    raise LookupError


def interrupt(_):
    os.kill(os.getpid(), signal.SIGINT)


@pytest.fixture
def usual_interrupts():
    """A process that was started in the background ignores SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("usual_interrupts")
@pytest.mark.parametrize(
    ("stop", "raised"),
    [(lambda _: False, df.Cancelled), (throw, LookupError), (interrupt, KeyboardInterrupt)],
)
def test_a_stopped_job_resumes(tmp_path, stop, raised):
    whole, out, sigmas = tmp_path / "whole", tmp_path / "out", [1, 0.9, 0.5, 0]
    df.denoise(DIT, REQUEST, whole, sigmas=sigmas, resume=False)
    with pytest.raises(raised):
        df.denoise(DIT, REQUEST, out, sigmas=sigmas, progress=lambda p: p.step < 3 or stop(p))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert df.denoise(DIT, REQUEST, out, sigmas=sigmas, resume=True)["steps"] == 1
    assert out.read_bytes() == whole.read_bytes()


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ("a", {"stpes": 3}, "did you mean --steps"),
        ("a", {"steps": True}, "needs a value"),
        ("a\0b", {}, "NUL"),
        (None, {}, "give the prompt"),
        ("a", {"count": 2, "first_frame": np.zeros((8, 8))}, "a batch takes its keyframes"),
    ],
)
def test_bad_input_is_named(tmp_path, prompt, options, cause):
    with pytest.raises(df.InputError, match=cause):
        df.generate(prompt, tmp_path / "out.mp4", **SMALL, **options)
    assert not list(tmp_path.iterdir())


def test_a_model_is_converted(tmp_path):
    report = df.convert(DIT, tmp_path / "fp8", format="fp8")
    assert 0.02 < report["layers"]["blocks.0.mlp.fc1"]["rel_l2"] < 0.03


def test_each_lora_of_a_list_is_an_option_of_its_own(tmp_path):
    with pytest.raises(df.InputError, match="the limit is 16 LoRAs"):
        df.denoise(DIT, REQUEST, tmp_path / "out", lora=["a:0.5"] * 17)


def test_lora_alpha_is_for_every_lora_wherever_it_stands():
    names = [name for name, _ in settings_of(TASK_DENOISE, {"lora": ["a", "b"], "lora_alpha": 8})]
    assert names == ["lora-alpha", "lora", "lora"]


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"lora": ("a", 0.5)}, [b"a:0.5"]),
        ({"lora": ("a", "b")}, [b"a", b"b"]),
        ({"lora": [(Path("a"), np.float32(2)), "b:3"]}, [b"a:2.0", b"b:3"]),
        ({"sigmas": np.array([1, 0.5, 0])}, [b"1.0,0.5,0.0"]),
        ({"fusion": ["on", "-qk_rope"], "steps": np.int64(3)}, [b"on,-qk_rope", b"3"]),
        ({"resume": np.True_, "lora_allow_unused": np.False_}, [None]),
    ],
)
def test_values_that_make_sense_are_taken(options, values):
    assert [value for _, value in settings_of(TASK_DENOISE, options)] == values


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        (["a fox", "a wolf"], {}, "prompts=FILE"),
        (b"a fox", {}, "the prompt must be a str, not bytes"),
        (Path("prompt.txt"), {}, "the prompt must be a str"),
        (7, {}, "the prompt must be a str"),
        ("a", {"first_frame": io.BytesIO()}, "first_frame must be a path, a PIL image or an array"),
        ("a", {"ref_image": [io.BytesIO()]}, "reference 1 must be"),
        ("a", {"references": ["cat.png"]}, "each reference must be a pair"),
        ("a", {"references": [("audio", np.zeros(9))]}, r"\(samples, rate\)"),
        (None, {"prompt_file": io.StringIO("a")}, "prompt_file must be a path, not StringIO"),
        ("a", {"save_latents": 3}, "save_latents must be a path, not int"),
        ("a", {"vae": ["a", "b"]}, "vae must be a path, not list"),
        ("a", {"lora": {"a": 1}}, "a lora must be"),
        ("a", {"lora": [("a", "0.5")]}, "a lora must be"),
        ("a", {"seed": [1, 2]}, "seed must be a str or a number, not list"),
        ("a", {"fusion": False}, 'such as "off"'),
        ("a", {"spot_checks": False}, 'such as "off"'),
        ("a", {"steps": np.arange(3)}, "steps must be"),
        ("a", {"sigmas": [[1, 0]]}, "each item of sigmas"),
    ],
)
def test_no_other_value_becomes_text(tmp_path, prompt, options, cause):
    with pytest.raises(TypeError, match=cause):
        df.generate(prompt, tmp_path / "out.mp4", **SMALL, **options)
    assert not list(tmp_path.iterdir())


def test_an_output_must_be_a_path():
    with pytest.raises(TypeError, match="output must be a path, not BytesIO"):
        df.denoise(DIT, REQUEST, io.BytesIO())


@pytest.mark.parametrize("answer", [0, np.False_, "", []])
def test_any_false_answer_but_none_cancels(tmp_path, answer):
    with pytest.raises(df.Cancelled):
        df.denoise(DIT, REQUEST, tmp_path / "out", progress=lambda _: answer)


def test_a_lack_of_memory_is_not_bad_input(tmp_path):
    with pytest.raises(df.OutOfMemoryError, match="the minimum for this job") as caught:
        df.denoise(DIT, REQUEST, tmp_path / "out", max_memory="1M")
    assert isinstance(caught.value, MemoryError)
    assert not isinstance(caught.value, df.InputError)


def test_a_batch_reports_its_clips_and_shows_its_plan(tmp_path):
    seen = []
    report = df.generate("a", tmp_path / "a.mp4", count=2, steps=1, progress=seen.append, **SMALL)
    assert [Path(clip["output"]) for clip in report["clips"]] == sorted(tmp_path.iterdir())
    assert [p.plan["plan"] for p in seen if p.plan] == [report["plan"]]
