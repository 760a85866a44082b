import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import ditfuse as df

FIXTURES = Path(__file__).parents[1] / "fixtures"
OPTIONS = {"width": 64, "height": 32, "steps": 2, "ref_size": "max"}


def test_a_picture_needs_no_audio_vae_and_takes_references_from_memory(tmp_path):
    models = tmp_path / "models"
    shutil.copytree(
        FIXTURES / "pipeline/tiny-h3/FL2VA", models, ignore=shutil.ignore_patterns("audio_vae")
    )
    shutil.copy(FIXTURES / "dit/comfy.safetensors", models)
    path = tmp_path / "photo.png"
    Image.open(FIXTURES / "stills/small.png").resize((32, 64)).save(path)
    for name, photo in [("file.png", path), ("memory.png", Image.open(path))]:
        df.generate("a", tmp_path / name, models=models, references=[("image", photo)], **OPTIONS)
    with df.Pipeline(models=models, frames=1, **OPTIONS) as pipeline:
        picture = pipeline.generate("a", references=[("image", path)])
    picture.save(tmp_path / "saved.png")
    assert (picture.frames.shape, picture.waveform.shape) == ((1, 32, 64, 3), (2, 0))
    for name in ("file.png", "memory.png", "saved.png"):
        assert np.array_equal(np.asarray(Image.open(tmp_path / name)), picture.frames[0])
