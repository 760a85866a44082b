"""Bad requests get their status and a message, leave nothing behind, and harm no other job."""

import base64
import http.client
import io
import resource
import shutil
import signal
import socket
import subprocess
import time

import pytest
from PIL import Image
from serving import ENDLESS, Answer, Server

KEY = "correct-horse"
LIMITS = ["--max-upload", "1M", "--max-steps", "1000", "--max-memory", "400M"]
FORM = "multipart/form-data; boundary=edge"


def picture(width=64, height=32):
    file = io.BytesIO()
    Image.effect_noise((width, height), 60).save(file, "PNG")
    return file.getvalue()


def uri(data):
    return "data:image/png;base64," + base64.b64encode(data).decode()


def multipart(*parts):
    """Each part is the end of its Content-Disposition, and its bytes."""
    head = b"--edge\r\nContent-Disposition: form-data; "
    all_parts = (head + name.encode() + b"\r\n\r\n" + data + b"\r\n" for name, data in parts)
    return b"".join(all_parts) + b"--edge--\r\n"


PROMPT = ('name="prompt"', b"fox")
FILE = 'name="input_reference"; filename="../../a.png"'


@pytest.fixture(scope="module")
def shared(served_models, tmp_path_factory):
    """With a job that runs among the refusals, on one thread, until they are over."""
    options = [*LIMITS, "--allow-host", "video.example,10.1.2.3", "--threads", "1"]
    with Server(served_models, tmp_path_factory.mktemp("s"), *options, key=KEY) as server:
        server.bystander = server.create(size="256x160", seconds=2, steps=1000)
        yield server
        server.process.send_signal(signal.SIGCONT)
        step = server.video(server.bystander)["step"] or 0
        video = server.wait_until(server.bystander, lambda v: (v["step"] or 0) > step or v["error"])
        assert (video["error"], video["warnings"]) == (None, [])


@pytest.fixture
def server(shared):
    """Between tests it is held still, and leaves the cores to others."""
    shared.process.send_signal(signal.SIGCONT)
    yield shared
    listed = [(video["id"], video["status"]) for video in shared.listed()]
    assert listed == [(shared.bystander, "in_progress")] and shared.folders() == [shared.bystander]
    shared.process.send_signal(signal.SIGSTOP)


def post_form(server, body, content_type=FORM):
    return server.ask("POST", "/v1/videos", body, {"Content-Type": content_type})


def begin_upload(server, *headers):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    lines = ["POST /v1/videos HTTP/1.1", "Host: localhost", f"Authorization: Bearer {KEY}"]
    connection.sendall("\r\n".join([*lines, f"Content-Type: {FORM}", *headers, "", ""]).encode())
    return connection


def answer_on(connection):
    with connection, http.client.HTTPResponse(connection) as response:
        response.begin()
        return Answer(response)


def test_cut_uploads(server):
    body = multipart(PROMPT, (FILE, picture()))
    connection = begin_upload(server, f"Content-Length: {len(body)}")
    connection.sendall(body[:-200])
    time.sleep(0.2)
    connection.shutdown(socket.SHUT_WR)
    answer_on(connection).refused(400, None, "cut short")
    body = multipart(PROMPT, ('name="seed"', b"1234"), ('name="steps"', b"12"))
    for end in range(1, len(body) - len(b"\r\n")):
        post_form(server, body[:end]).refused(400, None, "cut short")
    server.ask(
        "POST", "/v1/videos", '{"prompt": "fo', {"Content-Type": "application/json"}
    ).refused(400, None, "not valid JSON")


def test_oversized_uploads(server):
    answer_on(begin_upload(server, "Content-Length: 1048577")).refused(413, None, "--max-upload")
    body = multipart(PROMPT, (FILE, bytes(3 << 20)))
    pieces = (body[at : at + 65536] for at in range(0, len(body), 65536))
    post_form(server, pieces).refused(413, None, "1048576 bytes")


@pytest.fixture
def impatient(served_models, tmp_path):
    with Server(served_models, tmp_path, "--timeout", "1", key=KEY) as server:
        yield server


def test_slow_uploads(impatient):
    server, job = impatient, impatient.create()
    silent = begin_upload(server, "Content-Length: 1000")
    silent.sendall(b"--edge\r\n")
    dripping = begin_upload(server, "Content-Length: 1000")
    dripping.settimeout(0.1)
    for byte in multipart(('name="prompt"', b"x" * 900)):
        dripping.sendall(bytes([byte]))
        try:
            dripping.recv(1, socket.MSG_PEEK)
            break
        except TimeoutError:
            assert server.ask("GET", "/health").status == 200
    dripping.settimeout(60)
    answer_on(dripping).refused(408, None, "came")
    answer_on(silent).refused(408, None, "--timeout")
    assert server.clip(job) and server.folders() == [job]


@pytest.mark.parametrize(
    ("body", "content_type", "status", "param", "cause"),
    [
        (multipart(("name=prompt", b"fox")), FORM, 400, None, "without quotes"),
        (multipart(PROMPT), f"{FORM}; charset=utf-8", 400, None, "must end in boundary"),
        (multipart(PROMPT), "multipart/form-data", 400, None, "boundary"),
        (multipart(PROMPT), "multipart/form-data; boundary=other", 400, None, "boundary"),
        (multipart(PROMPT, PROMPT), FORM, 400, "prompt", "twice"),
        (multipart(('name="prompt"', b"caf\xe9")), FORM, 400, "prompt", "UTF-8"),
        (multipart(PROMPT, (FILE, b"")), FORM, 400, "input_reference", "is empty"),
        (multipart(PROMPT, (FILE, b"words")), FORM, 400, "input_reference", "not a picture"),
        (multipart(PROMPT, (FILE, picture()[:900])), FORM, 400, "input_reference", "cut short"),
        (b'{"prompt": "x"}', "application/x-www-form-urlencoded", 400, None, "looks like JSON"),
        (b"prompt=a+fox&steps=many", "application/x-www-form-urlencoded", 400, "steps", "whole"),
        (b"prompt=e=mc2", "application/x-www-form-urlencoded", 400, None, "--data-urlencode"),
        (b"", "application/json", 400, "prompt", "empty"),
        (b"[]", "application/json", 400, None, "object"),
        (b"fox", "text/plain", 415, None, "Content-Type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_bodies(server, body, content_type, status, param, cause):
    post_form(server, body, content_type).refused(status, param, cause)


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"colour": "red"}, "colour", "unknown field"),
        ({"guidance_scale": 5}, "guidance_scale", "cannot be honoured"),
        ({"size": "4096x4096"}, "size", "--max-pixels"),
        ({"seconds": 16}, "seconds", "--max-seconds"),
        ({"steps": 1001}, "steps", "--max-steps"),
        ({"size": "1920x1080", "seconds": 15}, "size", "not enough memory"),
        ({"prompt": "like <Picture 1>"}, "prompt", "0 pictures"),
        ({"prompt": "a\x07bell"}, "prompt", "control"),
        ({"prompt": "embedding:mine a fox"}, "prompt", "names a file"),
        ({"task": "ref2va", "input_reference": uri(picture(320, 32))}, "input_reference", "4:1"),
    ],
)
def test_bad_fields(server, fields, param, cause):
    answer = server.post(**fields)
    answer.refused(400, param, cause)
    assert "/" not in answer.json["error"]["message"]


def test_paths_and_urls_are_never_opened(server, tmp_path):
    (tmp_path / "a.png").write_bytes(picture())
    with socket.create_server(("127.0.0.1", 0)) as trap:
        url = f"http://127.0.0.1:{trap.getsockname()[1]}/a.png"
        for place in (str(tmp_path / "a.png"), (tmp_path / "a.png").as_uri(), url):
            condition = {"type": "image", "role": "keyframe", "uri": place}
            for param, fields in [
                ("input_reference", {"input_reference": place}),
                ("image_reference", {"image_reference": {"image_url": place}}),
                ("conditions[0]", {"conditions": [condition]}),
            ]:
                server.post(**fields).refused(400, param, "opens no path and fetches no URL")
        for playlist in (
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n",
            f"ffconcat version 1.0\nfile '{tmp_path}/a.png'\n",
        ):
            answer = server.post(input_reference=uri(playlist.encode()))
            answer.refused(400, "input_reference", "not a picture")
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()


def test_keys(server):
    name = server.bystander
    routes = [("GET", "/v1/videos"), ("GET", "/v1/models"), ("POST", "/v1/videos")]
    routes += [("DELETE", f"/v1/videos/{name}"), ("GET", f"/v1/videos/{name}/content")]
    routes += [("GET", f"/v1/videos/{name}/preview"), ("POST", "/v1/videos/plan")]
    for method, path in routes:
        for given in (None, KEY, f"Bearer {KEY[:-1]}", f"Bearer {KEY}e", "Bearer "):
            answer = server.ask(method, path, headers={"Authorization": given})
            answer.refused(401, None, "key")
            assert answer.headers["WWW-Authenticate"] == "Bearer"
    for path in ("/", "/health"):
        assert server.ask("GET", path, headers={"Authorization": None}).status == 200


def test_other_sites(server):
    body = {"prompt": "fox"}
    for origin in ("http://evil.example", "null", f"http://127.0.0.1:{server.port + 1}"):
        for method in ("POST", "OPTIONS"):
            answer = server.ask(method, "/v1/videos", body, {"Origin": origin})
            answer.refused(403, None, "Origin")
            assert not [name for name in answer.headers if name.lower().startswith("access-")]
    rebound = {
        "Host": f"evil.example:{server.port}",
        "Origin": f"http://evil.example:{server.port}",
    }
    for path in ("/", "/health", "/v1/videos"):
        server.ask("GET", path, headers=rebound).refused(403, None, "Host")
    for own in (
        {"Origin": server.url},
        {"Host": "video.example", "Origin": "https://video.example"},
    ):
        server.ask("POST", "/v1/videos/plan", body, own).ok()


def test_routes_and_ids(server):
    for name in (
        "x",
        "..",
        "video_" + "0" * 32,
        f"..%2F{server.bystander}",
        server.bystander + "0",
    ):
        for method, end in [("GET", ""), ("GET", "/content"), ("DELETE", "")]:
            server.ask(method, f"/v1/videos/{name}{end}").refused(404, None, "there is no")
    server.ask("GET", "/.lock").refused(404, None, "no such route")
    wrong = server.ask("PUT", "/v1/videos")
    wrong.refused(405, None, "method")
    assert wrong.headers["Allow"] == "GET, POST"
    for name in ("edits", "extensions", "characters"):
        server.post(f"/v1/videos/{name}").refused(400, None, name)
    server.post("/v1/videos?seed=3").refused(400, None, "not in the URL")
    server.ask("GET", "/v1/videos?limit=101").refused(400, "limit", "0 to 100")
    server.ask("GET", "/v1/videos?order=up").refused(400, "order", "asc or desc")


def test_a_full_queue(served_models, tmp_path):
    with Server(served_models, tmp_path, "--max-queue", "2") as server:
        running, waiting = server.create(**ENDLESS), server.create()
        answer = server.post()
        answer.refused(429, None, "queue is full")
        assert int(answer.headers["Retry-After"]) > 0
        server.delete(running).ok()
        assert server.clip(waiting) and server.clip(server.create())


def test_the_limit_on_the_disk(served_models, tmp_path):
    with Server(served_models, tmp_path, "--max-disk", "2.5M") as server:
        first, second = server.create(), server.create()
        answer = server.post()
        answer.refused(507, None, "--max-disk")
        assert answer.headers["x-should-retry"] == "false"
        assert server.clip(first) and server.folders() == sorted([first, second])
        server.delete(second).ok()
        server.post(**ENDLESS).refused(507, None, "--max-disk")
        assert server.clip(server.create())


def test_an_upload_that_cannot_be_written(served_models, tmp_path):
    with Server(served_models, tmp_path) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (200_000, 200_000))
        server.post(input_reference=uri(picture(800, 600))).refused(507, None, "cannot store")
        assert server.folders() == []
        assert server.clip(server.create())


def test_a_full_disk(served_models, tmp_path):
    server = Server(served_models, tmp_path)
    server.jobs.mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m none "$0" && exec "$@"']
    if subprocess.run([*mounted, server.jobs, "true"], capture_output=True).returncode != 0:
        pytest.skip("this system lets no user mount a small disk")
    plain = server.command
    server.command = lambda: [*mounted, server.jobs, *plain()]
    with server:
        done = server.create()
        clip = server.clip(done)
        server.post(**ENDLESS).refused(507, None, "disk is too full")
        with open(f"/proc/{server.process.pid}/root{server.jobs}/filler", "wb", 0) as filler:
            with pytest.raises(OSError, match="No space"):
                while filler.write(bytes(1 << 16)):
                    pass
            server.post().refused(507, None, "disk is too full")
            assert server.clip(done) == clip
            server.delete(done).ok()
            filler.truncate(0)
        assert server.clip(server.create())


def test_answers_name_no_folder_of_the_server(served_models, tmp_path):
    models = shutil.copytree(served_models, tmp_path / "private folder" / "models")
    dit = models / "diffusion_models" / "synthetic_dit.safetensors"
    dit.rename(dit.with_name("h3_ref2va.safetensors"))
    with Server(models, tmp_path) as server:
        message = server.post().refused(400, None, "h3_ref2va.safetensors")["message"]
        assert "private" not in message and "/" not in message
        assert "only a prompt will be refused" in server.log.read_text()


@pytest.mark.parametrize(
    ("options", "environment", "cause"),
    [
        (["--host", "0.0.0.0"], {}, "needs a key"),
        (["--host", "::"], {}, "needs a key"),
        (["--host", "example.org"], {}, "--allow-host"),
        ([], {"DITFUSE_API_KEY": " "}, "only the key"),
        (["--api-key-file", "absent"], {}, "No such file"),
        (["--max-queue", "0"], {}, "from 1 to"),
        (["--max-upload", "12Q"], {}, "such as 512M"),
        (["--changed-jobs", "yes"], {}, "refuse or remake"),
        (["--seed", "1"], {}, "does not apply"),
        (["--sparse-tau", "2"], {}, "--attention sol"),
    ],
)
def test_bad_settings(served_models, tmp_path, options, environment, cause):
    assert cause in Server(served_models, tmp_path, **environment).refusal(*options)


def test_a_key_file_as_an_editor_saves_it(served_models, tmp_path):
    (tmp_path / "key").write_text(KEY + "\r\n", encoding="utf-16")
    server = Server(served_models, tmp_path, "--api-key-file", tmp_path / "key")
    assert "UTF-16" in server.refusal()
    (tmp_path / "key").write_text(KEY + "\r\n", encoding="utf-8-sig")
    with server:
        server.ask("GET", "/v1/models").refused(401, None, "key")
        server.ask("GET", "/v1/models", headers={"Authorization": f"Bearer {KEY}"}).ok()


def test_a_folder_and_a_port_have_one_server(server, served_models, tmp_path):
    assert server.jobs.stat().st_mode & 0o777 == 0o700
    assert "another server" in Server(served_models, server.jobs.parent).refusal()
    rival = Server(served_models, tmp_path)
    rival.port = server.port
    assert "in use" in rival.refusal()


def test_a_folder_that_others_can_change(served_models, tmp_path):
    server = Server(served_models, tmp_path)
    server.jobs.mkdir()
    (server.jobs / "notes.txt").write_text("mine")
    server.jobs.chmod(0o777)
    assert "others can write" in server.refusal()
    assert server.jobs.stat().st_mode & 0o777 == 0o777
