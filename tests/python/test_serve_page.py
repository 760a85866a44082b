"""The server's page, used in headless Chromium as a person would use it."""

import http.client
import http.server
import json
import os
import re
import shutil
import signal
import subprocess
import threading

import pytest
from PIL import Image
from serving import ENDLESS, Server, wait_for

CONTROL, ENTER, RELEASE = "\ue009", "\ue007", "\ue000"
ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
KEY = "a-key-for-the-page"
POLL_NOW = "document.dispatchEvent(new Event('visibilitychange'))"
STEPS = 400  # of a job that must outlast a browser's look at it, on a fast machine too
FLAGS = [
    "--headless",
    "--no-sandbox",  # which root, and most containers, cannot have
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--mute-audio",
    "--window-size=1100,900",
    # It contacts nothing but the tests' servers.
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def installed(program):
    path = shutil.which(program)
    assert path, f"{program} is missing; `scripts/setup dev` installs it"
    return path


class Browser:
    """As much of WebDriver as these tests need. Elements are named by CSS selectors."""

    def __init__(self, folder):
        self.folder, self.downloads, self.session = folder, folder / "downloads", ""
        self.events = []

    def __enter__(self):
        options = {
            "binary": installed("chromium"),
            "args": [*FLAGS, f"--user-data-dir={self.folder / 'profile'}"],
            "prefs": {"download.default_directory": str(self.downloads)},
        }
        wanted = {
            "goog:chromeOptions": options,
            "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"},
        }
        log = self.folder / "log"
        with log.open("w") as out:
            self.driver = subprocess.Popen(
                [installed("chromedriver"), "--port=0"],
                stdout=out,
                stderr=out,
                env={**os.environ, "XDG_CONFIG_HOME": str(self.folder)},
                start_new_session=True,
            )
        try:
            started = re.compile(r"successfully on port (\d+)\.")
            self.port = int(wait_for(lambda: started.search(log.read_text()), "chromedriver")[1])
            session = self.call("", capabilities={"alwaysMatch": wanted})
            self.session = f"/{session['sessionId']}"
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            if self.session:
                self.call("", "DELETE")
        finally:
            os.killpg(self.driver.pid, signal.SIGKILL)
            self.driver.wait()

    def call(self, path, method="POST", **body):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request(method, f"/session{self.session}{path}", json.dumps(body))
            answer = connection.getresponse()
            value = json.load(answer)["value"]
        finally:
            connection.close()
        assert answer.status == 200, value["message"]
        return value

    def open(self, url):
        self.call("/url", url=url)

    def run(self, script, *arguments):
        return self.call("/execute/sync", script=script, args=arguments)

    def read(self, selector, expression):
        """Of the element `e`; None if there is no such element."""
        script = f"const e = document.querySelector(arguments[0]); return e && ({expression})"
        return self.run(script, selector)

    def wait(self, selector, expression="e.checkVisibility()"):
        return wait_for(lambda: self.read(selector, expression), f"{selector}: {expression}", 60)

    def text(self, selector):
        """Waits until it shows some."""
        return self.wait(selector, "e.checkVisibility() && e.textContent")

    def find(self, selector):
        return self.wait(selector, "e.checkVisibility() && e")

    def click(self, selector):
        self.call(f"/element/{self.find(selector)[ELEMENT]}/click")

    def double_click(self, selector):
        self.read(selector, "e.scrollIntoView()")
        move = {"type": "pointerMove", "origin": self.find(selector), "x": 0, "y": 0}
        click = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        steps = [move, *click, {"type": "pause", "duration": 150}, *click]
        self.call("/actions", actions=[{"type": "pointer", "id": "mouse", "actions": steps}])

    def type(self, selector, text):
        self.call(f"/element/{self.find(selector)[ELEMENT]}/value", text=str(text))

    def replace(self, selector, text):
        self.type(selector, f"{CONTROL}a{RELEASE}{text}")

    def choose_size(self, value):
        self.call(f"/element/{self.read(f'[value={json.dumps(value)}]', 'e')[ELEMENT]}/click")

    def plan(self):
        """The facts of the plan for the form as it is now."""
        self.wait("#plan", "!e.ariaBusy")
        assert re.fullmatch(r"About \d.* to make", self.read("#plan-time", "e.textContent"))
        return self.text("#plan-facts")

    def play(self, name):
        """The size of a clip that is seen to play."""
        self.click(f"#{name} .play")
        return self.wait(f"#{name} video", "e.currentTime > 0 && [e.videoWidth, e.videoHeight]")

    def download(self, name):
        self.click(f"#{name} .download")
        path = self.downloads / f"{name}.mp4"
        return wait_for(lambda: path.exists() and path.read_bytes(), "the download", 60)

    def network(self, event):
        for entry in self.call("/se/log", type="performance"):
            self.events.append(json.loads(entry["message"])["message"])
        return [each["params"] for each in self.events if each["method"] == f"Network.{event}"]

    def requests(self, ending=""):
        urls = [each["request"]["url"] for each in self.network("requestWillBeSent")]
        return [url for url in urls if url.endswith(ending)]

    def console(self):
        """What it has said since the last call, with violations of the security policy."""
        return [entry["message"] for entry in self.call("/se/log", type="browser")]

    def reset(self):
        self.open("about:blank")
        self.console()
        self.requests()
        self.events.clear()

    def assert_clean(self, server, *expected):
        """No request has left the origin, and the console has only `expected` failed requests."""
        urls = self.requests()
        assert f"{server.url}/page.js" in urls
        own = (f"{server.url}/", f"blob:{server.url}/", "data:")
        assert [url for url in urls if not url.startswith(own)] == []
        # A job can end between a poll and the request for its preview.
        allowed = "|".join([r"/preview - .* 404", *expected])
        assert [line for line in self.console() if not re.search(allowed, line)] == []


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    chromium.reset()
    return chromium


@pytest.fixture(scope="module")
def lasting_server(served_models, tmp_path_factory):
    with Server(served_models, tmp_path_factory.mktemp("server"), "--max-steps", STEPS) as server:
        yield server


@pytest.fixture
def server(lasting_server, browser):
    """With no videos, and no page of an earlier test asking for them."""
    if lasting_server.process.returncode is not None:
        lasting_server.start()
    for video in lasting_server.listed():
        lasting_server.delete(video["id"]).ok()
    return lasting_server


def only_video(server):
    (video,) = wait_for(server.listed, "a job", 60)
    return video


def test_from_a_prompt_and_a_picture_to_a_playing_clip(browser, server, tmp_path):
    picture, seed, prompt = tmp_path / "first.png", 2**63 - 1, "a red fox\nin snow"
    Image.radial_gradient("L").resize((96, 64)).convert("RGB").save(picture)
    browser.open(server.url)
    browser.type("#picture", picture)
    browser.choose_size("custom")
    browser.replace("#width", 96)
    browser.replace("#height", 64)
    browser.type("#seconds", 0.9)
    browser.type("#prompt", prompt)
    assert browser.plan() == "96x64, 0.92 s, 22 frames"
    assert browser.read("#thumbnail", "e.naturalWidth") == 96
    browser.type("#prompt", " at dawn")
    assert not browser.read("#plan", "e.ariaBusy"), "typing sends the picture again"
    browser.type("#seed", seed)
    browser.double_click("#generate")

    name = only_video(server)["id"]
    assert browser.play(name) == [96, 64]
    assert browser.text(f"#{name} .facts") == f"96x64, 0.92 s, seed {seed}"
    video = only_video(server)
    assert (video["prompt"], video["seed"]) == (prompt + " at dawn", seed)
    assert browser.download(name) == server.clip(name)
    (stored,) = (server.jobs / name).glob("input*")
    assert stored.read_bytes() == picture.read_bytes()
    browser.assert_clean(server)


def test_a_running_job_shows_progress_and_previews_and_is_cancelled(browser, server):
    running, queued = server.create(**{**ENDLESS, "steps": STEPS}), server.create()
    browser.open(server.url)
    assert browser.text(f"#{queued} .state").startswith("Queued, with 1 ahead")
    assert browser.run("return [...queue.children].map(e => e.id)") == [running, queued]
    first = browser.wait(f"#{running} video", "e.videoWidth > 0 && e.currentTime > 0 && e.src")
    assert re.match(rf"\d+%, .*step \d+ of {STEPS}", browser.text(f"#{running} .state"))
    browser.wait(f"#{running} progress", "e.checkVisibility() && e.value > 0")
    browser.wait(f"#{running} video", f"e.videoWidth > 0 && e.src != '{first}'")

    browser.double_click(f"#{running} .remove")
    browser.wait(f"#finished #{queued}")
    assert browser.read(f"#{running}", "true") is None
    assert only_video(server)["id"] == queued
    browser.assert_clean(server)


def test_markup_stays_text_and_deleting_asks_first(browser, server):
    prompt = '<img src=x onerror="window.ran=1"><script>window.ran=1</script></p>&lt; {"seed":1}'
    browser.open(server.url)
    browser.type("#prompt", prompt + CONTROL + ENTER)
    name = only_video(server)["id"]
    assert browser.text(f"#finished #{name} .prompt") == prompt
    assert browser.read(f"#{name} .prompt", "e.childElementCount") == 0
    assert browser.run("return window.ran") is None

    browser.click(f"#{name} .remove")
    browser.call("/alert/dismiss")
    browser.wait(f"#{name} .remove", "!e.ariaDisabled")
    assert only_video(server)["id"] == name
    browser.click(f"#{name} .remove")
    browser.call("/alert/accept")
    browser.wait("#finished", "!e.children.length")
    assert server.listed() == []
    browser.assert_clean(server, r"/content - .* 404")


def test_refusals_are_shown_and_the_menu_gives_sizes(browser, server):
    refusal = server.post(seconds=9999).json["error"]["message"]
    browser.open(server.url)
    browser.type("#seconds", 9999)
    browser.type("#prompt", "a red fox")
    assert browser.text("#plan-error") == refusal
    browser.click("#generate")
    assert browser.text("#order-error") == refusal
    assert server.listed() == []

    browser.replace("#seconds", 0.2)
    browser.choose_size("480 9:16")
    assert browser.plan() == "480x864, 0.21 s, 5 frames"
    assert not browser.read("#order", "e.innerText.includes('limit')")
    browser.assert_clean(server, r"/videos(/plan)? - .* 400")


def test_a_key_is_asked_for_and_kept_out_of_urls(browser, served_models, tmp_path):
    with Server(served_models, tmp_path, key=KEY) as server:
        name = server.create()
        browser.open(server.url)
        browser.type("#key", "another" + ENTER)
        assert browser.text("#key-error") == "That key is wrong."
        browser.type("#key", KEY + ENTER)
        browser.find(f"#{name} .play")
        browser.open(server.url)  # which does not ask again
        browser.find(f"#{name} .play")
        assert browser.requests("/content") == []

        assert browser.play(name) == [64, 32]
        assert browser.download(name) == server.clip(name)
        assert len(browser.requests(f"/v1/videos/{name}/content")) == 1
        kept = "return [Object.values(sessionStorage), localStorage.length, document.cookie]"
        assert browser.run(kept) == [[KEY], 0, ""]
        assert not any(KEY in url for url in browser.requests())
        browser.assert_clean(server, r"/videos\?\S* - .* 401")


def add_older_videos(server, name, count):
    """Copies of a finished one, while the server is stopped."""
    (path,) = (server.jobs / name).glob("*.json")
    record = json.loads(path.read_text())
    path.write_text(json.dumps({**record, "sequence": count + 1}))
    names = [f"video_{number:032}" for number in range(1, count + 1)]
    for sequence, copy in enumerate(names, 1):
        folder = shutil.copytree(path.parent, server.jobs / copy)
        (folder / path.name).write_text(json.dumps({**record, "sequence": sequence}))
    return names


def test_a_restart_disturbs_nothing_and_older_videos_are_reached(browser, server):
    name = server.create()
    browser.open(server.url)
    browser.play(name)
    player = f"#{name} video"
    browser.read(player, "e.loop = true, e.onemptied = () => window.reloaded = true, e.play()")

    server.stop()
    browser.run(POLL_NOW)
    assert "does not answer" in browser.text("#trouble")
    older = add_older_videos(server, name, 22)
    server.start()
    browser.wait("#trouble", "!e.textContent")
    newest = server.create()
    browser.run(POLL_NOW)
    browser.find(f"#finished > #{newest}:first-child")
    assert browser.read(player, "!e.paused && !window.reloaded && e == document.activeElement")

    assert browser.read(f"#{older[0]}", "true") is None
    browser.click("#older")
    browser.wait("#older", "e.hidden")
    shown = browser.read("#finished", "[...e.children].map(card => card.id)")
    assert shown == [newest, name, *reversed(older)]
    browser.assert_clean(server, "net::ERR_")


class OtherSite(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(
            b'<form method="post" enctype="multipart/form-data">'
            b'<input name="prompt" value="a red fox"><button>Send</button></form>'
        )

    def log_message(self, *_):
        pass


@pytest.fixture
def other_site():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as site:
        threading.Thread(target=site.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}"
        site.shutdown()


def test_a_page_of_another_origin_creates_no_job(browser, server, other_site):
    url = f"{server.url}/v1/videos"
    browser.open(other_site)
    attempts = """
        const form = new FormData(document.forms[0]), body = JSON.stringify({prompt: "a red fox"});
        return Promise.allSettled([
            {body: form, mode: "no-cors"},
            {body: form, mode: "no-cors", referrerPolicy: "no-referrer"},
            {body, headers: {"Content-Type": "application/json"}},
        ].map(options => fetch(arguments[0], {method: "POST", ...options})))"""
    browser.run(attempts, url)

    def statuses():
        answers = browser.network("responseReceivedExtraInfo")
        return [each["statusCode"] for each in answers if "x-should-retry" in each["headers"]]

    wait_for(lambda: len(statuses()) >= 3, "the answers", 60)
    assert statuses() == [403] * 3
    browser.run("document.forms[0].action = arguments[0]", url)
    browser.click("button")
    browser.wait("body", "e.textContent.includes('forbidden_origin')")
    assert server.listed() == [] and server.folders() == []
