"""A `ditfuse serve` of the tests' own, on loopback, and a plain client for it."""

import http.client
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

# The one that the wheel installed, or another build such as the sanitizers'.
PROGRAM = os.environ.get("DITFUSE_TEST_PROGRAM", str(Path(sys.executable).with_name("ditfuse")))
SMALL = ["-W", "64", "-H", "32", "--frames", "5", "--steps", "2"]
# With the synthetic models, a job that takes long enough to be watched and cancelled.
ENDLESS = {"size": "320x192", "seconds": 3, "steps": 100}


def ditfuse(*words, **options):
    return subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True, **options)


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.02)
    return result


class Answer:
    def __init__(self, response):
        self.status, self.headers, self.body = response.status, response.headers, response.read()

    @property
    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body)

    def ok(self):
        assert self.status == 200, (self.status, self.body)
        return self.json

    def refused(self, status, param, cause):
        assert self.status == status, (self.status, self.body)
        error = self.json["error"]
        assert set(error) == {"message", "type", "param", "code"}
        assert error["type"] == ("server_error" if status >= 500 else "invalid_request_error")
        assert error["param"] == param and cause in error["message"], error
        return error


class Server:
    """Its jobs and its log are in `folder`. Started again, it has the same port."""

    def __init__(self, models, folder, *options, key=None, **environment):
        self.models, self.options, self.key = models, options, key
        self.environment = {
            **os.environ,
            **environment,
            **({"DITFUSE_API_KEY": key} if key else {}),
        }
        self.jobs, self.log = folder / "jobs", folder / "log"
        self.process, self.port = None, 0

    def command(self, *options):
        words = [PROGRAM, "serve", "-d", self.models, "--jobs", self.jobs, "--port", self.port]
        return [*map(str, [*words, "--device", "cpu", *SMALL, *self.options, *options])]

    def start(self, *options):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command(*options), stdout=subprocess.PIPE, stderr=log, env=self.environment
            )
        with self.process.stdout as out:
            line = out.readline().decode()
        assert line.startswith("listening on http://"), self.log.read_text()
        self.url = line.split()[-1]
        self.port = int(self.url.rpartition(":")[2])
        return self

    def refusal(self, *options):
        """What it says when it refuses to start."""
        done = subprocess.run(
            self.command(*options),
            capture_output=True,
            text=True,
            env=self.environment,
            timeout=60,
        )
        assert (done.returncode, done.stdout) == (2, ""), done.stderr
        return done.stderr

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log.read_text()

    def __enter__(self):
        return self.start()

    def __exit__(self, failure, *_):
        if self.process.returncode is None:
            self.kill() if failure else self.stop()

    def ask(self, method, path, body=None, headers=None, timeout=120):
        """A dict is sent as JSON."""
        own = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        if isinstance(body, dict):
            body, own["Content-Type"] = json.dumps(body), "application/json"
        own = {name: value for name, value in {**own, **(headers or {})}.items() if value}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=timeout)
        try:
            connection.request(method, path, body, own)
            return Answer(connection.getresponse())
        finally:
            connection.close()

    def post(self, path="/v1/videos", **fields):
        return self.ask("POST", path, {"prompt": "a red fox", **fields})

    def create(self, **fields):
        return self.post(**fields).ok()["id"]

    def video(self, name):
        return self.ask("GET", f"/v1/videos/{name}").ok()

    def wait_until(self, name, condition):
        return wait_for(lambda: condition(video := self.video(name)) and video, name)

    def finished(self, name):
        return self.wait_until(name, lambda video: video["status"] in ("completed", "failed"))

    def clip(self, name):
        video = self.finished(name)
        assert video["status"] == "completed", video
        answer = self.ask("GET", f"/v1/videos/{name}/content")
        assert (answer.status, answer.headers["Content-Type"]) == (200, "video/mp4")
        return answer.body

    def delete(self, name):
        return self.ask("DELETE", f"/v1/videos/{name}")

    def listed(self):
        """Every video, oldest first."""
        videos, page = [], {"has_more": True, "last_id": ""}
        while page["has_more"]:
            page = self.ask("GET", f"/v1/videos?order=asc&limit=100&after={page['last_id']}").ok()
            videos += page["data"]
        return videos

    def folders(self):
        return sorted(path.name for path in self.jobs.glob("video_*"))
