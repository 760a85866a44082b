"""An accepted job is finished once or deleted, whatever happens to the server."""

import http.client
import json
import os
import random
import re
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import ENDLESS, Server, wait_for

LONG = {"size": "128x96", "seconds": 1, "steps": 60, "seed": 9}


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
    with Server(served_models, tmp_path, "-v") as server:
        name = server.create(**{**LONG, "steps": 30})
        at_step(server, name, 2)
        server.stop()
        other = ["--sampler", "res_multistep"]
        assert "other settings than these: sampler." in server.refusal(*other)
        server.start(*other, "--changed-jobs", "remake", "-W", "32")
        assert server.clip(name) == server.clip(server.create(**{**LONG, "steps": 30}))
        assert resumed_steps(server, name) == []


def test_damage_in_one_folder_harms_no_other_job(served_models, tmp_path):
    with Server(served_models, tmp_path) as server:
        fields = {**LONG, "steps": 30}
        names = [server.create(**fields), *(server.create() for _ in range(3))]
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
        assert server.clip(names[0]) == server.clip(server.create(**fields))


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


def with_ffmpeg(folder, on_clip):
    """An environment whose ffmpeg first runs a shell command if it is to write 96x32 frames."""
    (folder / "bin").mkdir()
    script = (
        f'#!/bin/sh\ncase "$*" in *96x32*) {on_clip};; esac\nexec {shutil.which("ffmpeg")} "$@"\n'
    )
    (folder / "bin" / "ffmpeg").write_text(script)
    (folder / "bin" / "ffmpeg").chmod(0o755)
    return {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}


def test_a_job_that_keeps_crashing_fails(served_models, tmp_path):
    server = Server(served_models, tmp_path)
    with server:
        blocker = server.create(**ENDLESS)
        deadly, innocent = server.create(size="96x32"), server.create()
    shutil.rmtree(server.jobs / blocker)
    environment = with_ffmpeg(tmp_path, "kill -9 $PPID; exit")
    for _ in range(4):
        assert server.start(env=environment).process.wait(60) == -9
    server.start(env=environment)
    try:
        assert server.finished(deadly)["error"]["code"] == "keeps_crashing"
        assert server.clip(innocent)
    finally:
        server.stop()


def test_a_failed_job_is_a_video_with_an_error(served_models, tmp_path):
    server = Server(served_models, tmp_path)
    server.start(env=with_ffmpeg(tmp_path, "echo '[error] broken' >&2; exit 1"))
    try:
        failing, innocent = server.create(size="96x32"), server.create()
        video = server.finished(failing)
        assert (video["status"], video["error"]["code"]) == ("failed", "generation_failed")
        assert "broken" in video["error"]["message"] and "/" not in video["error"]["message"]
        server.ask("GET", f"/v1/videos/{failing}/content").refused(404, None, "has failed")
        at_once = server.post("/v1/videos/sync", size="96x32")
        at_once.refused(500, None, "broken")
        assert at_once.headers["x-should-retry"] == "false"
        assert server.clip(innocent)
        server.stop()
        assert server.start().video(failing) == video
    finally:
        server.stop()


def test_models_that_change_stop_the_server_and_lose_no_job(served_models, tmp_path):
    models = shutil.copytree(served_models, tmp_path / "models")
    dit = Path("diffusion_models/synthetic_dit.safetensors")
    with Server(models, tmp_path) as server:
        names = [server.create(**{**LONG, "steps": 30}), server.create()]
        at_step(server, names[0], 2)
        os.truncate(models / dit, 100_000)
        assert server.process.wait(60) == 1
        assert "keeps its queue" in server.log.read_text()
        shutil.copy(served_models / dit, models / dit)
        server.start()
        assert all(server.clip(name) for name in names)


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
