import ctypes
import json
import threading
import wave
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

import ditfuse as df
from ditfuse._media import CReference, c_reference, picture_source

FIXTURES = Path(__file__).parents[1] / "fixtures"
DIT = FIXTURES / "dit/comfy_pruned.safetensors"
LORA = FIXTURES / "dit/quantised/lora.safetensors"
MODELS = FIXTURES / "pipeline/tiny-h3/FL2VA"
SMALL = {
    "models": MODELS,
    "diffusion_model": DIT,
    "width": 64,
    "height": 32,
    "frames": 5,
    "steps": 2,
}
RGB = np.random.default_rng(0).integers(0, 256, (40, 80, 3), np.uint8)


def load(path):
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    dtypes = {"F32": "f4", "F16": "f2", "BF16": ml_dtypes.bfloat16, "U8": "u1", "I32": "i4"}
    return {
        name: np.frombuffer(data[start:][slice(*t["data_offsets"])], dtypes[t["dtype"]]).reshape(
            t["shape"]
        )
        for name, t in json.loads(data[8:start]).items()
        if name != "__metadata__"
    }


class Tensor:
    """As PyTorch's when it is part of a graph: it must be detached before it can be read."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self):
        raise BufferError("it requires a gradient")

    def detach(self):
        return self

    def cpu(self):
        return self.array


@pytest.fixture
def pipeline():
    with df.Pipeline(**SMALL) as opened:
        yield opened


def test_another_clip_is_replaced_only_when_asked(pipeline, tmp_path):
    path = tmp_path / "clip.safetensors"
    first, second = (pipeline.generate("a", seed=seed) for seed in (1, 2))
    first.save(path)
    with pytest.raises(df.InputError, match="overwrite"):
        second.save(path)
    second.save(path, overwrite=True)
    again = tmp_path / "again.safetensors"
    assert df.generate(None, again, from_=path, **SMALL)["seed"] == "2"
    assert again.read_bytes() == path.read_bytes()


def test_fast_is_its_choices_spelled_out(pipeline):
    fast = pipeline.generate("fox", fast=True, dense_blocks=0)
    spelled = pipeline.generate("fox", dense_blocks=0, **fast.report["fast"])
    assert fast.report["sparse_calls"] > 0
    assert np.array_equal(fast.frames, spelled.frames)


def test_clips_are_arrays_and_save_as_generate_writes_them(pipeline, tmp_path):
    pipeline.generate("something else", width=32, seconds=0.9, seed="random")
    clip = pipeline.generate("né", seed=7)
    assert (clip.frames.dtype, clip.frames.shape) == (np.uint8, (5, 32, 64, 3))
    assert (clip.waveform.dtype, clip.waveform.shape) == (np.float32, (2, 6400))
    assert (clip.report["seed"], clip.report["steps"]) == ("7", 2)
    for ending in ("mp4", "safetensors"):
        saved, fresh = tmp_path / f"saved.{ending}", tmp_path / f"fresh.{ending}"
        clip.save(saved)
        df.generate("né", fresh, seed=7, **SMALL)
        assert saved.read_bytes() == fresh.read_bytes()
    assert np.array_equal(load(fresh)["frames"], clip.frames)


def test_a_clip_saves_in_any_format_and_quality(pipeline, tmp_path):
    clip = pipeline.generate("a")
    clip.save(tmp_path / "%d.png")
    assert np.array_equal(Image.open(tmp_path / "5.png"), clip.frames[4])
    clip.save(tmp_path / "saved.gif", quality="low")
    df.generate("a", tmp_path / "fresh.gif", quality="low", **SMALL)
    assert (tmp_path / "saved.gif").read_bytes() == (tmp_path / "fresh.gif").read_bytes()
    with Image.open(tmp_path / "saved.gif") as gif:
        assert gif.n_frames == 5
    with pytest.raises(df.InputError, match="overwrite"):
        clip.save(tmp_path / "saved.gif")
    with pytest.raises(df.InputError, match="does not apply to WAV"):
        clip.save(tmp_path / "a.wav", quality="low")


def test_previews_come_after_each_step_and_can_stop_the_clip(pipeline, tmp_path):
    seen = []
    clip = pipeline.generate("a", on_preview=seen.append, preview=tmp_path / "p.safetensors")
    assert [(p.step, p.steps, p.frames.shape) for p in seen] == [
        (step, 2, (5, 2, 4, 3)) for step in (1, 2)
    ]
    assert np.array_equal(load(tmp_path / "p.safetensors")["frames"], seen[1].frames)
    assert np.array_equal(clip.frames, pipeline.generate("a").frames)
    with pytest.raises(ZeroDivisionError):
        df.generate("a", tmp_path / "a.safetensors", on_preview=lambda _: 1 / 0, **SMALL)
    assert not (tmp_path / "a.safetensors").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"frames": np.zeros((5, 32, 64, 3))}, "not uint8"),
        ({"frames": np.zeros((5, 33, 64, 3), np.uint8)}, "even"),
        ({"waveform": np.zeros(9, np.float32)}, r"not float32 \[2, N\]"),
        ({"waveform": np.full((2, 9), np.nan, np.float32)}, "not finite"),
    ],
)
def test_a_changed_clip_is_checked_before_it_is_saved(pipeline, tmp_path, change, cause):
    clip = pipeline.generate("a", steps=1)
    vars(clip).update(change)
    with pytest.raises(df.InputError, match=cause):
        clip.save(tmp_path / "out.mp4")
    assert not list(tmp_path.iterdir())


def test_a_picture_in_memory_gives_its_files_clip(pipeline, tmp_path):
    Image.fromarray(RGB).save(tmp_path / "first.png")
    want = pipeline.generate("a", first_frame=tmp_path / "first.png", output=tmp_path / "a.mp4")
    assert np.array_equal(pipeline.generate("a", first_frame=RGB).frames, want.frames)
    assert not np.array_equal(pipeline.generate("a", last_frame=RGB).frames, want.frames)
    df.generate("a", tmp_path / "b.mp4", first_frame=Image.fromarray(RGB), threads=1, **SMALL)
    assert (tmp_path / "a.mp4").read_bytes() == (tmp_path / "b.mp4").read_bytes()


def pixels(source):
    shape = (source.count, source.height, source.width, 3)
    return np.frombuffer(ctypes.string_at(source.rgb, int(np.prod(shape))), np.uint8).reshape(shape)


def test_a_reference_keeps_the_pixels_that_it_points_to():
    picture = RGB.copy()
    alive = weakref.ref(picture)
    references = (CReference * 1)(c_reference("it", ("image", picture)))
    del picture
    assert alive() is not None
    del references
    assert alive() is None


def turned():
    image = Image.fromarray(RGB).transpose(Image.Transpose.ROTATE_90)
    image.getexif()[0x0112] = 6  # as a phone that was held upright saves it
    return image


@pytest.mark.parametrize(
    "picture",
    [
        np.asfortranarray(RGB),
        RGB / 255,
        RGB.astype(np.uint16) * 257,
        Tensor(np.float32(RGB.transpose(2, 0, 1)) / 255),
        Tensor(np.float16(RGB[None] / 255)),
        Image.fromarray(RGB).convert("RGBA"),
        turned(),
    ],
)
def test_every_form_of_a_picture_gives_its_pixels(picture):
    assert np.array_equal(pixels(picture_source("it", picture)), RGB[None])


@pytest.mark.parametrize(
    "grey",
    [
        RGB[..., 0],
        Image.fromarray(RGB[..., 0]),
        Image.fromarray(RGB[..., 0].astype(np.uint16) << 8),
    ],
)
def test_grey_pictures_are_widened(grey):
    assert np.array_equal(pixels(picture_source("it", grey)), RGB[None, ..., [0, 0, 0]])


@pytest.mark.parametrize("name", ["p3.jpg", "cutout.png", "srgb.png", "grey.png"])
def test_a_pil_image_is_taken_as_it_is_shown(name):
    path = FIXTURES / "media" / name
    with Image.open(path) as image, Image.open(f"{path}.plain.png") as plain:
        got = pixels(picture_source(name, image))[0].astype(int)
        assert np.abs(got - np.asarray(plain)).max() <= 1


@pytest.mark.parametrize(
    ("picture", "error", "cause"),
    [
        (np.float32(RGB), df.InputError, "floats go from 0 to 1"),
        (RGB / 127.5 - 1, df.InputError, "floats go from 0 to 1"),
        (np.full((8, 8, 3), np.nan), df.InputError, "floats go from 0 to 1"),
        (np.zeros((8, 8, 8), np.uint8), df.InputError, r"shape \(8, 8, 8\)"),
        (np.stack([RGB, RGB]), df.InputError, "needs one"),
        (np.int64(RGB), TypeError, "not int64"),
    ],
)
def test_a_doubtful_picture_is_named(pipeline, picture, error, cause):
    with pytest.raises(error, match=cause):
        pipeline.generate("a", first_frame=picture)


STEREO = np.int16(np.random.default_rng(1).integers(-9000, 9000, (2, 8000)))


@pytest.mark.parametrize("samples", [STEREO, STEREO.T, Tensor(STEREO[None] / 32768)])
def test_every_form_of_a_sound_gives_its_samples(samples):
    source = c_reference("it", ("audio", (samples, 16000))).source
    assert (source.channels, source.samples, source.rate) == (2, 8000, 16000)
    assert source.values[:16000] == (STEREO / 32768).ravel().tolist()


def test_references_in_memory_are_planned_as_their_files(pipeline, tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, 16000, 0, "NONE", ""))
        file.writeframes(STEREO.T.tobytes())

    def work(**references):
        return pipeline.generate("a", dry_run=True, **references).report["plan"]["operations"]

    want = work(ref_image=tmp_path / "a.png", ref_audio=tmp_path / "a.wav")
    assert work(references=[("image", RGB), ("audio", (STEREO, 16000))]) == want
    assert work(ref_image=RGB, ref_audio=(STEREO, 16000)) == want
    silent = work(references=[("video", np.stack([RGB] * 5))])
    assert work(references=[("video", [Image.fromarray(RGB)] * 5)]) == silent
    assert work(ref_video=[RGB] * 5) == silent
    assert work(references=[("video", [RGB] * 5, (STEREO, 16000))]) > silent


def test_guides_in_memory_give_their_files_clip(pipeline, tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, 16000, 0, "NONE", ""))
        file.writeframes(STEREO.T.tobytes())
    files = [(-1, tmp_path / "a.png"), (2, tmp_path / "a.wav")]
    arrays = [(4, RGB), (2, (STEREO, 16000))]
    for name, guides in (("files", files), ("arrays", arrays)):
        df.generate("a", tmp_path / f"{name}.safetensors", guides=guides, **SMALL)
    want = load(tmp_path / "files.safetensors")["frames"]
    assert np.array_equal(load(tmp_path / "arrays.safetensors")["frames"], want)
    assert not np.array_equal(pipeline.generate("a", guides=[(3, RGB), arrays[1]]).frames, want)

    report = pipeline.generate("a", guides=[(0, [RGB] * 6, (STEREO, 16000))]).report
    rows = {segment["kind"]: segment["rows"] for segment in report["segments"]}
    assert (rows["condition_video"], rows["condition_audio"]) == (rows["video"], rows["audio"])
    with pytest.raises(df.InputError, match="guide 1: is a guide at frame 5"):
        pipeline.generate("a", guides=[(5, RGB)])
    with pytest.raises(TypeError, match="a guide's frame must be an int"):
        pipeline.generate("a", guides=[(RGB, 1)])


def test_a_transformer_takes_guides_and_strengths():
    r = load(FIXTURES / "dit/last.request.safetensors")
    video, audio, last = (
        r["video_noise"],
        r["audio_noise"],
        (r["last_frame"], r["last_frame_noise"]),
    )
    end = video.shape[1] // 5 * 17 + 4
    sound = df.Condition("guide", audio=audio[..., :2], audio_noise=audio[..., 2:4], frame=1)
    with df.Transformer(DIT) as dit:

        def velocity(condition, **strengths):
            shapes = (r["conditioning"], video.shape, audio.shape[2])
            prepared = dit.prepare(*shapes, conditions=[condition], **strengths)
            return prepared.evaluate(video, audio, 0.9, 0.7)[0]

        want = velocity(df.Condition("last_frame", *last))
        guide = df.Condition("guide", *last, frame=end)
        assert np.array_equal(velocity(guide), want)
        assert not np.array_equal(velocity(guide, video_strength=0.5), want)
        assert not np.array_equal(velocity(sound, audio_strength=0.5), velocity(sound))
        with pytest.raises(df.InputError, match="the target's frames are 0 to"):
            velocity(df.Condition("guide", *last, frame=end + 1))
        with pytest.raises(df.InputError, match="video_strength is 0"):
            velocity(guide, video_strength=0)


def test_closing_waits_for_the_clip_under_way():
    pipeline = df.Pipeline(**SMALL)

    def close_from_another_thread(_):
        thread = threading.Thread(target=pipeline.close)
        thread.start()
        thread.join()

    assert len(pipeline.generate("a", progress=close_from_another_thread).frames) == 5
    with pytest.raises(df.InputError, match="the pipeline is closed"):
        pipeline.generate("a")


def test_options_belong_to_the_pipeline_or_to_the_clip(pipeline):
    with pytest.raises(df.InputError, match="--lora does not apply to one clip of a pipeline"):
        pipeline.generate("a", lora=LORA)
    with pytest.raises(df.InputError, match="--seed does not apply to a pipeline as a whole"):
        df.Pipeline(seed=1, **SMALL)
    pipeline.release()
    assert (
        pipeline.generate("a", attention="int8").report["environment"]["options"]["attention"]
        == "int8"
    )


@pytest.mark.parametrize("with_lora", [False, True])
def test_a_transformer_gives_the_velocity_that_denoise_steps_by(tmp_path, with_lora):
    path = FIXTURES / "dit/ref2va.request.safetensors"
    r = load(path)
    lora = {"lora": (LORA, 0.5)} if with_lora else {}
    report = df.denoise(DIT, path, tmp_path / "out", sigmas=[0.6, 0], **lora)
    sigmas, want = (report["sigmas_video"][0], report["sigmas_audio"][0]), load(tmp_path / "out")
    conditions = [
        df.Condition("image", r["ref.0.image"], r["ref.0.image_noise"]),
        df.Condition("clip", audio=Tensor(r["ref.1.audio"])),
    ]
    video, audio = r["video_noise"], r["audio_noise"]
    with df.Transformer(DIT) as dit:
        prepared = dit.prepare(
            r["conditioning"],
            video.shape,
            audio.shape[2],
            text_tags=r["text_tags"],
            conditions=conditions,
        )
        dit.set_adapters([df.Adapter(load(LORA), 0.5)] * with_lora)
        assert dit.release() == 0
        velocities = prepared.evaluate(np.asfortranarray(video), np.float64(audio), *sigmas)
        assert prepared.memory().host_bytes > 0 == dit.memory().host_bytes
        with pytest.raises(df.InputError, match=r"must be \[2, 32, 8\]"):
            prepared.evaluate(video, audio[..., 1:], *sigmas)
    for x, sigma, velocity, name in zip(
        (video, audio), sigmas, velocities, ("video", "audio"), strict=True
    ):
        np.testing.assert_allclose(x + np.float32(sigma) * velocity, want[name], atol=1e-5)
    with pytest.raises(df.InputError, match="the transformer is closed"):
        prepared.evaluate(video, audio, *sigmas)


@pytest.mark.parametrize("layout", ["diffusers", "official"])
def test_every_layout_has_comfyuis_layers_and_takes_adapters(layout):
    r = load(FIXTURES / "dit/tiny.request.safetensors")
    video, audio = r["video_noise"], r["audio_noise"]
    comfy = FIXTURES / "dit/comfy.safetensors"
    weights = {name: t.shape for name, t in load(comfy).items() if name.endswith(".weight")}
    velocities = []
    for model in (comfy, FIXTURES / "dit" / layout):
        with df.Transformer(model, precision="f32") as dit:
            layers = dit.describe().layers
            assert {f"{name}.weight": tuple(shape) for name, shape in layers.items()} == weights
            dit.set_adapters([df.Adapter(load(LORA))])
            sizes = (video.shape, audio.shape[2])
            prepared = dit.prepare(r["conditioning"], *sizes)
            assert dit.memory_for(r["conditioning"].shape, *sizes) == prepared.memory()
            velocities.append(prepared.evaluate(video, audio, 0.9, 0.7)[0])
    np.testing.assert_allclose(*velocities, atol=1e-5, equal_nan=False)
