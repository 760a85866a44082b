"""Tests real_set.py at toy size. DITFUSE names the program."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from real_set import PARTS, SetError, make_set

DITFUSE = Path(os.environ["DITFUSE"])


class RealSet(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.root)
        self.folder = self.root / "models"

    def test_the_set_makes_a_clip_without_ffmpeg(self) -> None:
        make_set(DITFUSE, self.folder, "tiny")
        words = "generate -q -d models -p fox -W 64 -H 64 --frames 5 --steps 1 --device cpu"
        command = [str(DITFUSE), *words.split(), "-o", "clip.safetensors", "--json", "-"]
        output = subprocess.check_output(command, cwd=self.root, env=os.environ | {"PATH": ""})
        report = json.loads(output)
        self.assertEqual(len(report["stage_s"]), 4)
        self.assertEqual(report["model"]["formats"]["int8-convrot"], 8)

    def test_only_missing_parts_are_made(self) -> None:
        make_set(DITFUSE, self.folder, "tiny")
        kept, lost = self.folder / PARTS[0].path, self.folder / PARTS[-1].path
        kept.write_text("kept")
        lost.unlink()
        make_set(DITFUSE, self.folder, "tiny")
        self.assertEqual(kept.read_text(), "kept")
        self.assertTrue(lost.exists())

    def test_another_folder_is_left_alone(self) -> None:
        make_set(DITFUSE, self.folder, "tiny")
        with self.assertRaisesRegex(SetError, "other than the h3 set"):
            make_set(Path("/bin/false"), self.folder)

    def test_a_small_disk_is_refused_before_any_work(self) -> None:
        with mock.patch("shutil.disk_usage", return_value=mock.Mock(free=30e9)):
            with self.assertRaisesRegex(SetError, "need 43.5 GB in .* only 30.0 GB"):
                make_set(Path("/bin/false"), self.folder)


if __name__ == "__main__":
    unittest.main()
