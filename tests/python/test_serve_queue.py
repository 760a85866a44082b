"""An accepted job is finished once or deleted, whatever happens to the server."""

import base64
import http.client
import json
import os
import random
import re
import shutil
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image
from serving import ENDLESS, Server, wait_for

LONG = {"size": "128x96", "seconds": 1, "steps": 40, "seed": 9}


def at_step(server, name, step):
    video = server.wait_until(name, lambda v: (v["step"] or 0) >= step or v["completed_at"])
    assert video["status"] == "in_progress"
    return video


def resumed_steps(server, name):
    found = re.findall(rf"{name}: resuming after step (\d+)", server.log.read_text())
    return [int(step) for step in found]


def test_a_job_goes_on_from_its_last_step(served_models, tmp_path):
    with Server(served_models, tmp_path, "-v") as server:
        names = [server.create(**LONG), server.create(), server.create(**LONG)]
        before = [server.video(name) for name in names]
        killed = at_step(server, names[0], 5)
        server.kill()
        server.start()
        assert server.video(names[0])["progress"] >= killed["progress"] - 2
        stopped = at_step(server, names[0], killed["step"] + 5)
        server.stop()
        server.start()
        assert server.clip(names[0]) == server.clip(names[2])
        first, second = resumed_steps(server, names[0])
        assert killed["step"] - 1 <= first < stopped["step"] - 1 <= second
        assert re.findall(r"(\w+): completed", server.log.read_text()) == names
        kept = ("id", "seed", "created_at", "prompt", "size", "seconds")
        for old, new in zip(before, server.listed(), strict=True):
            assert [old[key] for key in kept] == [new[key] for key in kept]
        assert sorted(os.listdir(server.jobs / names[0])) == ["clip.mp4", "job.json"]


def test_other_settings_are_refused_unless_asked_for(served_models, tmp_path):
    Image.effect_noise((64, 64), 60).save(tmp_path / "square.png")
    picture = base64.b64encode((tmp_path / "square.png").read_bytes()).decode()
    fields = {**LONG, "input_reference": f"data:image/png;base64,{picture}"}
    with Server(served_models, tmp_path, "-v") as server:
        name = server.create(**fields)
        at_step(server, name, 2)
        server.stop()
        assert "than these: sampler." in server.refusal("--sampler", "res_multistep")
        assert "cannot be made now: not enough memory" in server.refusal("--max-memory", "12M")
        assert "than these: keyframes_or_references." in server.refusal("--first-frame-fit", "crop")
        server.start("--first-frame-fit", "crop", "--changed-jobs", "remake", "-W", "32")
        assert server.clip(name) == server.clip(server.create(**fields))
        assert resumed_steps(server, name) == []
        assert "stretched" not in str(server.video(name)["warnings"])


def test_damage_in_one_folder_harms_no_other_job(served_models, tmp_path):
    with Server(served_models, tmp_path) as server:
        names = [server.create(**LONG), *(server.create() for _ in range(3))]
        at_step(server, names[0], 2)
        server.stop()
        state, cut, later, unborn = (server.jobs / name for name in names)
        os.truncate(state / "clip.mp4.state.safetensors", 1000)
        os.truncate(cut / "job.json", 50)
        record = json.loads((later / "job.json").read_text())
        (later / "job.json").write_text(json.dumps({**record, "format_version": 2}))
        (unborn / "job.json").rename(unborn / "job.json.new")
        server.start()
        assert [video["id"] for video in server.listed()] == names[:1]
        assert server.folders() == sorted(names[:3])
        assert "is damaged" in (log := server.log.read_text()) and "later version" in log
        assert server.clip(names[0]) == server.clip(server.create(**LONG))


def test_a_record_of_version_1_is_read(served_models, tmp_path):
    server, name = Server(served_models, tmp_path), "video_" + "5" * 32
    (server.jobs / name).mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("job-1.json"), server.jobs / name / "job.json")
    server.options = ["--changed-jobs", "remake"]  # its models were others
    with server:
        video = server.finished(name)
        assert (video["prompt"], video["created_at"], video["size"]) == ("fox", 1798735994, "32x64")
        same = server.create(prompt="fox", size="32x64", steps=3, seed=2903623191)
        assert server.clip(name) == server.clip(same)
        assert [video["id"] for video in server.listed()] == [name, same]


class Ffmpeg:
    """One that first runs a shell command, if its arguments fit a pattern."""

    def __init__(self, folder):
        self.rule = folder / "rule"
        self.rule.touch()
        (folder / "bin").mkdir()
        script = folder / "bin" / "ffmpeg"
        script.write_text(f'#!/bin/sh\n. {self.rule}\nexec {shutil.which("ffmpeg")} "$@"\n')
        script.chmod(0o755)
        self.environment = {"PATH": f"{script.parent}:{os.environ['PATH']}"}

    def on(self, pattern, command):
        self.rule.with_suffix(".new").write_text(f'case "$*" in {pattern}) {command};; esac')
        self.rule.with_suffix(".new").rename(self.rule)


@pytest.fixture
def rigged(served_models, tmp_path):
    ffmpeg = Ffmpeg(tmp_path)
    with Server(served_models, tmp_path, "--retry-for", "1", **ffmpeg.environment) as server:
        yield server, ffmpeg


def test_a_job_that_keeps_crashing_fails(rigged):
    server, ffmpeg = rigged
    blocker = server.create(**ENDLESS)
    deadly, innocent = server.create(size="96x32"), server.create()
    server.stop()
    shutil.rmtree(server.jobs / blocker)
    ffmpeg.on("*96x32*", "kill -9 $PPID; exit")
    for _ in range(4):
        assert server.start().process.wait(60) == -9
    assert server.start().finished(deadly)["error"]["code"] == "keeps_crashing"
    assert server.clip(innocent)


def test_jobs_wait_while_no_clip_can_be_written(rigged):
    server, ffmpeg = rigged
    ffmpeg.on("*", "echo '[error] broken' >&2; exit 1")
    names = [server.create(), server.create()]
    video = server.wait_until(names[0], lambda v: v["stage"] == "waiting to try again")
    assert "had to wait" in video["warnings"][0] and "broken" in video["warnings"][0]
    ffmpeg.on("*", ":")
    assert all(server.clip(name) for name in names)


def test_a_job_waits_through_a_shortage_for_a_while(rigged):
    server, ffmpeg = rigged
    ffmpeg.on("*96x32*", "echo '[error] No space left on device' >&2; exit 1")
    starved, innocent = server.create(size="96x32"), server.create()
    video = server.finished(starved)
    assert video["error"]["code"] == "disk_full" and "had to wait" in video["warnings"][0]
    assert server.clip(innocent)


def test_a_client_that_gives_up_leaves_no_job(rigged, tmp_path):
    server, ffmpeg = rigged
    film = base64.b64encode(server.clip(first := server.create())).decode()
    ffmpeg.on(
        "*pipe:1*", f"touch {tmp_path}/reading; until [ -e {tmp_path}/go ]; do sleep .05; done"
    )
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(server.post, "/v1/videos/plan", input_reference=f"data:;base64,{film}")
        wait_for((tmp_path / "reading").exists, "the film")
        with pytest.raises(TimeoutError):
            server.ask("POST", "/v1/videos", {"prompt": "fox"}, timeout=1.5)
        assert server.ask("GET", "/health").status == 200
        (tmp_path / "go").touch()
        slow.result().ok()
    last = server.create()
    assert [video["id"] for video in server.listed()] == [first, last]


def test_a_waiting_client_hears_of_its_job_when_the_server_stops(served_models, tmp_path):
    with Server(served_models, tmp_path) as server, ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.post, "/v1/videos/sync", **ENDLESS)
        name = wait_for(server.listed, "the job")[0]["id"]
        server.stop()
        waiting.result().refused(500, None, "its job is kept")
        assert waiting.result().headers["X-Video-Id"] == name and server.folders() == [name]


def test_a_state_that_cannot_be_in_its_folder_goes_with_its_job(served_models, tmp_path):
    elsewhere = tmp_path / "state"
    with Server(served_models, tmp_path, DITFUSE_STATE_DIR=str(elsewhere)) as server:
        name = server.create(**ENDLESS)
        at_step(server, name, 2)
        server.process.send_signal(signal.SIGSTOP)
        state = server.jobs / name / "clip.mp4.state.safetensors"
        state.unlink()
        state.mkdir()
        server.process.send_signal(signal.SIGCONT)
        warning = server.wait_until(name, lambda video: video["warnings"])["warnings"][0]
        assert "state goes to" in warning and "/" not in warning
        server.delete(name).ok()
        assert os.listdir(server.jobs) == [".lock"] and not elsewhere.exists()


def test_a_failed_job_is_a_video_with_an_error(rigged):
    server, ffmpeg = rigged
    ffmpeg.on("*96x32*", "echo '[error] broken' >&2; exit 1")
    failing = server.create(size="96x32")
    video = server.finished(failing)
    assert (video["status"], video["error"]["code"]) == ("failed", "generation_failed")
    assert "broken" in video["error"]["message"] and "/" not in video["error"]["message"]
    server.ask("GET", f"/v1/videos/{failing}/content").refused(404, None, "has failed")
    at_once = server.post("/v1/videos/sync", size="96x32")
    at_once.refused(500, None, "broken")
    assert at_once.headers["x-should-retry"] == "false"
    assert server.clip(server.create())
    server.stop()
    assert server.start().video(failing) == video


def test_models_that_change_stop_the_server_and_lose_no_job(served_models, tmp_path):
    models = shutil.copytree(served_models, tmp_path / "models")
    dit = Path("diffusion_models/synthetic_dit.safetensors")
    with Server(models, tmp_path) as server:
        names = [server.create(**LONG), server.create()]
        at_step(server, names[0], 2)
        os.truncate(models / dit, 100_000)
        assert server.process.wait(60) == 1
        assert "keeps its queue" in server.log.read_text()
        shutil.copy(served_models / dit, models / dit)
        server.start()
        assert all(server.clip(name) for name in names)
        os.truncate(models / dit, 100_000)
        server.post().refused(500, None, dit.name)
        assert server.process.wait(60) == 1


def test_a_long_clip_shows_progress_over_all_windows(served_models, tmp_path):
    with Server(served_models, tmp_path, "--window", "39", "--overlap", "5") as server:
        name, seen = server.create(size="96x96", frames=107, steps=10), []
        server.wait_until(name, lambda video: seen.append(video) or video["completed_at"])
        assert seen[-1]["status"] == "completed"
        shown = [video["progress"] for video in seen]
        assert shown == sorted(shown)
        denoising = [(v["progress"], v["step"]) for v in seen if v["step"]]
        first_end = next(a for a, b in zip(denoising, denoising[1:], strict=False) if b[1] < a[1])
        assert first_end[0] < 0.5 * denoising[-1][0]


def usage(server):
    """Once the connections' threads have ended."""
    process = Path(f"/proc/{server.process.pid}")
    time.sleep(0.3)
    kibibytes = int(re.search(r"RssAnon:\s*(\d+)", (process / "status").read_text())[1])
    return kibibytes, len(os.listdir(process / "fd")), len(os.listdir(process / "task"))


CLIENTS, JOBS, SEEDS = 8, 200, 3
DOWN = (ConnectionError, http.client.HTTPException)


def test_many_jobs_with_cancels_and_kills(served_models, tmp_path):
    accepted, deleted, clips = {}, set(), {}

    def again(ask):
        """Gives the answer, and whether an earlier try may have reached a server that died."""
        for tries in range(6000):
            try:
                return ask(), tries > 0
            except DOWN:
                time.sleep(0.02)
        raise AssertionError("the server did not come back")

    def one_job(number):
        chance, seed = random.Random(number), number % SEEDS
        fields = {"prompt": "fox", "size": "32x32", "steps": 3, "seed": seed}
        name = again(lambda: server.create(**fields))[0]
        accepted[name] = seed
        if chance.random() < 0.4:
            time.sleep(chance.choice([0, 0, 0.3, 1]))
            answer, was_repeated = again(lambda: server.delete(name))
            assert answer.status == 200 or (was_repeated and answer.status == 404)
            deleted.add(name)
        else:
            clips[name] = again(lambda: server.clip(name))[0]

    def run(numbers, kills=()):
        with ThreadPoolExecutor(CLIENTS) as clients:
            results = [clients.submit(one_job, number) for number in numbers]
            for count in kills:
                wait_for(lambda count=count: len(accepted) >= count or results[-1].done(), "jobs")
                server.kill()
                server.start()
            for result in results:
                result.result()
        wait_for(lambda: all(video["completed_at"] for video in server.listed()), "the queue")

    with Server(served_models, tmp_path, "--threads", "1") as server:
        run(range(120), kills=(25, 55, 85))
        before = usage(server)
        run(range(120, JOBS))
        after = usage(server)
        listed = {video["id"]: video for video in server.listed()}

    assert len(accepted) == JOBS and set(accepted) == deleted | set(clips)
    assert set(clips) <= set(listed) and not deleted & set(listed)
    # A kill between storing a job and answering leaves one that no client knows.
    assert len(set(listed) - set(accepted)) <= 3
    assert {video["status"] for video in listed.values()} == {"completed"}
    assert server.folders() == sorted(listed)
    assert len({(accepted[name], clip) for name, clip in clips.items()}) == SEEDS
    assert len(set(clips.values())) == SEEDS
    completions = Counter(re.findall(r"(\w+): completed", server.log.read_text()))
    assert set(completions.values()) == {1}
    print(f"KiB, descriptors and threads: {before}, and {JOBS - 120} jobs later {after}")
    assert after[1:] == before[1:] and after[0] < before[0] + 2048
