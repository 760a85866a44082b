"""Real clients, with each engine's fields, get the command line's clip."""

import base64
import json
import subprocess

import openai
import pytest
from PIL import Image
from serving import ENDLESS, SMALL, Server, ditfuse

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the client's video methods
KEY = "correct-horse"


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    outputs = "-map 0 -frames:v 1 wide.png -map 1 -frames:v 1 tall.jpg -map 2 tone.wav"
    sources = ["testsrc=s=128x64", "rgbtestsrc=s=64x96", "sine=d=0.3"]
    inputs = [word for source in sources for word in ("-f", "lavfi", "-i", source)]
    subprocess.run(["ffmpeg", "-v", "error", *inputs, *outputs.split()], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def server(served_models, tmp_path_factory):
    with Server(served_models, tmp_path_factory.mktemp("s"), "--ref-size", "match", key=KEY) as s:
        yield s


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY) as client:
        yield client


@pytest.fixture
def generate(served_models, media, tmp_path):
    def generate(prompt, options):
        words = ["-d", served_models, "--device", "cpu", *SMALL, "-p", prompt, *options.split()]
        done = ditfuse("generate", *words, "-o", tmp_path / "clip.mp4", cwd=media)
        assert done.returncode == 0, done.stderr
        return (tmp_path / "clip.mp4").read_bytes()

    return generate


@pytest.fixture
def curl(server, media):
    def curl(*words, path="/v1/videos"):
        own = [
            "--silent",
            "--fail-with-body",
            "--noproxy",
            "*",
            "-H",
            f"Authorization: Bearer {KEY}",
        ]
        done = subprocess.run(
            ["curl", *own, *words, server.url + path], capture_output=True, cwd=media
        )
        assert done.returncode == 0, done.stdout
        return done.stdout

    return curl


def form(*parts):
    return [word for part in parts for word in ("-F", part)]


def uri(path):
    return "data:application/octet-stream;base64," + base64.b64encode(path.read_bytes()).decode()


def test_openai_creates_polls_downloads_and_deletes(client, server, media, generate):
    prompt = 'a "fox"\nin 雪'
    made = client.videos.create(
        prompt=prompt,
        model="sora-2",
        seconds="1",
        size="100x60",
        input_reference=(media / "wide.png").read_bytes(),
        extra_body={"seed": 7, "steps": 3, "user": "someone", "negative_prompt": None},
    )
    assert (made.object, made.status, made.progress) == ("video", "queued", 0)
    assert (made.size, made.seconds, made.prompt, made.seed) == ("96x64", "1.625", prompt, 7)
    video = client.videos.poll(made.id, poll_interval_ms=20)
    assert (video.status, video.progress, video.error) == ("completed", 100, None)
    assert video.completed_at >= video.created_at
    assert video.warnings == ["input_reference: stretched from 128x64 to 96x64"]
    want = generate(prompt, "--frames 24 -W 100 -H 60 --seed 7 --steps 3 --first-frame wide.png")
    assert client.videos.download_content(made.id).read() == want

    gone = client.videos.delete(made.id)
    assert (gone.id, gone.object, gone.deleted) == (made.id, "video.deleted", True)
    assert made.id not in server.folders()
    for again in (client.videos.retrieve, client.videos.delete, client.videos.download_content):
        with pytest.raises(openai.NotFoundError, match="no video"):
            again(made.id)
    assert [model.id for model in client.models.list()] == [video.model]


def test_openai_lists_page_by_page(client):
    running = client.videos.create(prompt="first", extra_body=ENDLESS).id
    made = [running] + [client.videos.create(prompt=f"fox {i}").id for i in range(4)]
    assert [video.id for video in client.videos.list(limit=2)][:5] == made[::-1]
    assert [video.id for video in client.videos.list(limit=3, order="asc")][-5:] == made
    page = client.videos.list(limit=2, after=made[3])
    assert ([video.id for video in page.data], page.has_more) == ([made[2], made[1]], True)
    assert client.videos.list(after="video_unknown").data == []
    with pytest.raises(openai.NotFoundError, match="not finished"):
        client.videos.download_content(made[-1])
    assert len({client.videos.retrieve(name).seed for name in made}) == 5
    for video in client.videos.list(limit=2):
        client.videos.delete(video.id)
    assert client.videos.list().data == []


def test_openai_hears_what_is_not_supported(client, server):
    name = server.create()
    with pytest.raises(openai.BadRequestError, match="thumbnail"):
        client.videos.download_content(name, variant="thumbnail")
    with pytest.raises(openai.BadRequestError, match="remix"):
        client.videos.remix(name, prompt="again")
    with pytest.raises(openai.BadRequestError, match="JSON text") as grouped:
        client.videos.create(prompt="x", extra_body={"conditions": [{"type": "image"}]})
    assert grouped.value.param == "conditions[][type]"
    with pytest.raises(openai.AuthenticationError, match="key is wrong"):
        client.with_options(api_key=KEY + "!").videos.list()


def test_a_drawn_seed_gives_the_same_clip(client, generate):
    extra = {"target": {"short_edge": 32, "aspect_ratio": "1:1"}}
    video = client.videos.create_and_poll(prompt="fox", extra_body=extra, poll_interval_ms=20)
    want = generate("fox", f"-W 32 --seed {video.seed}")
    assert client.videos.download_content(video.id).read() == want


def test_sglang_json_with_a_last_frame(curl, server, media, generate):
    keyframe = {"type": "image", "role": "keyframe", "frame_index": -1}
    body = {
        "model": "MiniMaxAI/MiniMax-H3",
        "prompt": "fox",
        "task": "fl2va",
        "target": {"short_edge": 64, "aspect_ratio": "auto", "duration_seconds": 0.5},
        "conditions": [{**keyframe, "uri": uri(media / "tall.jpg")}],
        "num_inference_steps": 3,
        "num_outputs_per_prompt": 1,
        "flow_shift": 6.5,
        "audio_flow_shift": 2,
        "seed": 42,
    }
    video = json.loads(curl("-H", "Content-Type: application/json", "-d", json.dumps(body)))
    options = "-W 64 -H 96 --frames 22 --steps 3 --shift-video 6.5 --shift-audio 2 --seed 42"
    assert server.clip(video["id"]) == generate("fox", f"{options} --last-frame tall.jpg")


def test_sglang_form_with_references(curl, server, media, generate):
    files = [("audio", "tone.wav"), ("image", "tall.jpg"), ("image", "wide.png")]
    conditions = [{"type": t, "role": "reference", "uri": uri(media / name)} for t, name in files]
    (media / "conditions.json").write_text(json.dumps(conditions))
    parts = form("prompt=like <Picture 2>", "task=ref2va", "seed=1", "conditions=<conditions.json")
    video = json.loads(curl(*parts))
    options = "--ref-audio tone.wav --ref-image tall.jpg --ref-image wide.png --ref-size match"
    assert server.clip(video["id"]) == generate("like <Picture 2>", f"{options} --seed 1")


def test_vllm_omni_keyframes_at_once(curl, media, generate):
    (media / "prompt.txt").write_bytes("\ufefftwo\r\nlines\r\n".encode())
    extra = {"task": "fl2va", "duration": 0.2, "frame_indices": [0, -1], "audio_flow_shift": 4}
    parts = form(
        "prompt=@prompt.txt",
        *("width=64", "height=64", "aspect_ratio=1:1", "fps=24", "num_inference_steps=1", "seed=5"),
        f"extra_params={json.dumps(extra)}",
        *("input_references=@wide.png", "input_references=@tall.jpg"),
    )
    options = (
        "-H 64 --steps 1 --shift-audio 4 --seed 5 --first-frame wide.png --last-frame tall.jpg"
    )
    assert curl(*parts, path="/v1/videos/sync") == generate("two\nlines", options)


def test_vllm_omni_sound_implies_references(curl, server, media, generate):
    (media / "sound.json").write_text(json.dumps({"audio_url": uri(media / "tone.wav")}))
    parts = form("prompt=fox", "seed=2", "audio_reference=<sound.json", "input_reference=@wide.png")
    video = json.loads(curl(*parts))
    options = "--seed 2 --ref-image wide.png --ref-audio tone.wav --ref-size match"
    assert server.clip(video["id"]) == generate("fox", options)


def test_a_film_is_a_reference_by_its_content(curl, server, media):
    (media / "film.png").write_bytes(server.clip(server.create()))
    parts = form("prompt=like <Video 1> and <Audio 1>", "input_reference=@film.png")
    plan = curl(*parts, path="/v1/videos/plan")
    assert json.loads(plan)["task"] == "ref2va"


@pytest.mark.parametrize("kind", ["gif", "webp"])
def test_an_animation_is_a_first_frame(curl, media, kind):
    frames = [Image.new("RGB", (64, 128), (40 * i, 0, 0)) for i in range(6)]
    frames[0].save(media / f"a.{kind}", save_all=True, append_images=frames[1:], duration=100)
    parts = form("prompt=fox", "short_edge=32", f"input_reference=@a.{kind}")
    plan = json.loads(curl(*parts, path="/v1/videos/plan"))
    assert (plan["task"], plan["size"]) == ("fl2va", "32x64")


def test_ranges_of_a_clip(server):
    name = server.create()
    clip, path = server.clip(name), f"/v1/videos/{name}/content"
    size = len(clip)
    for asked, first, end in [("0-1", 0, 2), ("10-", 10, size), ("-7", size - 7, size)]:
        answer = server.ask("GET", path, headers={"Range": f"bytes={asked}"})
        assert (answer.status, answer.body) == (206, clip[first:end])
        assert answer.headers["Content-Range"] == f"bytes {first}-{end - 1}/{size}"
    assert server.ask("GET", path, headers={"Range": "bytes=0-1,5-6"}).body == clip
    server.ask("GET", path, headers={"Range": f"bytes={size}-"}).refused(416, None, "range")
    head = server.ask("HEAD", path)
    assert (head.status, head.body, head.headers["Content-Length"]) == (200, b"", str(size))


def test_a_running_job_shows_progress_and_previews_and_holds_nothing_up(server, tmp_path):
    name = server.create(**ENDLESS)
    first = server.wait_until(name, lambda video: video["previews"] > 0)
    assert (first["status"], first["stage"], first["steps"]) == ("in_progress", "denoising", 100)
    preview = server.ask("GET", f"/v1/videos/{name}/preview")
    (tmp_path / "preview.mp4").write_bytes(preview.body)
    question = "-v error -of csv=p=0 -show_entries stream=width,height,nb_frames preview.mp4"
    assert subprocess.check_output(["ffprobe", *question.split()], cwd=tmp_path) == b"20,12,73\n"

    assert server.ask("GET", "/health").ok() == {"status": "ok"}
    plan = server.post("/v1/videos/plan", size="1280x720", seconds="4").ok()
    assert (plan["size"], plan["frames"], plan["seconds"]) == ("1280x704", 107, "4.458333")
    small = server.post("/v1/videos/plan").ok()
    assert plan["estimated_seconds"] > 100 * small["estimated_seconds"] > 0
    waiting = server.create()
    server.ask("GET", f"/v1/videos/{waiting}/preview").refused(404, None, "only while it runs")
    later = server.wait_until(name, lambda video: video["progress"] > first["progress"])
    assert (later["status"], server.video(waiting)["status"]) == ("in_progress", "queued")
    server.delete(name).ok()
    assert name not in server.folders()
    assert server.finished(waiting)["status"] == "completed"
