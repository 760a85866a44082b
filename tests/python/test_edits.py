import numpy as np
import pytest
from PIL import Image
from test_pipeline import DIT, SMALL

import ditfuse as df

pytestmark = pytest.mark.filterwarnings("ignore:.*a test model")

RANDOM = np.random.default_rng(0)
FILM = RANDOM.integers(0, 256, (5, 32, 64, 3), np.uint8)
SOUND = RANDOM.uniform(-0.5, 0.5, (2, 6400)).astype(np.float32)
MASK = np.zeros((32, 64), bool)
MASK[:, :20] = True


@pytest.fixture(scope="module")
def pipeline():
    with df.Pipeline(**SMALL) as opened:
        yield opened


def test_a_given_sound_is_the_clips_own(pipeline):
    assert np.array_equal(pipeline.generate("a", audio=(SOUND, 32000)).waveform, SOUND)
    edited = pipeline.generate("a", video=(FILM, (SOUND, 32000)), strength=0.5)
    assert np.array_equal(edited.waveform, SOUND)


def test_every_form_of_a_mask_gives_the_files_clip(pipeline, tmp_path):
    Image.fromarray(MASK).save(tmp_path / "mask.png")
    want = pipeline.generate("a", video=FILM, mask=tmp_path / "mask.png").frames
    assert not np.array_equal(pipeline.generate("a", video=FILM, mask=~MASK).frames, want)
    frames = np.stack([MASK] * 5).astype(np.float32)
    for mask in (MASK, MASK.astype(np.uint8), Image.fromarray(MASK), frames, list(frames)):
        assert np.array_equal(pipeline.generate("a", video=FILM, mask=mask).frames, want)
    with pytest.raises(df.InputError, match="mask has transparency"):
        pipeline.generate("a", video=FILM, mask=np.zeros((32, 64, 4), np.uint8))


def test_generate_takes_them_from_memory_too(tmp_path):
    options = SMALL | {"steps": 3, "step_cache": 99, "step_cache_warmup": 1}
    report = df.generate("a", tmp_path / "a.wav", video=FILM, mask=MASK, **options)
    assert report["step_cache"]["skipped"] == 1


def test_a_transformers_masks_scale_each_rows_sigma():
    text, video, audio = (RANDOM.normal(size=s) for s in ((3, 64), (24, 2, 2, 4), (2, 32, 8)))
    with df.Transformer(DIT) as dit:

        def velocity(audio_sigma, **masks):
            return dit.prepare(text, video.shape, 8, **masks).evaluate(
                video, audio, 0.9, audio_sigma
            )

        masked = velocity(0.5, video_mask=np.ones((2, 2, 4)), audio_mask=np.full((2, 8), 0.5))
        assert np.array_equal(masked[1], velocity(0.25)[1])
        with pytest.raises(df.InputError, match="mask must be from 0 to 1"):
            velocity(0.5, audio_mask=np.full((2, 8), 2.0))
