"""The checkout in DITFUSE_TEST_COMFYUI as a server on loopback, with the pack and tiny-h3."""

import json
import shutil
import socket
import subprocess
import sys
import urllib.error
import urllib.request
import uuid
from contextlib import contextmanager
from pathlib import Path

from harness import CHECKOUT, PACK, normal
from safetensors.torch import load_file, save_file
from serving import wait_for

DIT = "minimax_h3_fl2va_bf16.safetensors"


class Server:
    def __init__(self, folder, port):
        self.folder, self.url = folder, f"http://127.0.0.1:{port}"

    def request(self, route, body=None):
        data = None if body is None else json.dumps(body).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(self.url + route, data, timeout=60) as response:
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            raise AssertionError(error.read().decode()) from None

    def log(self):
        return (self.folder / "log").read_text()

    def submit(self, graph):
        return self.request("/prompt", {"prompt": graph})["prompt_id"]

    def end(self, job, seconds=300):
        """The job's last event, and its details."""
        history = wait_for(lambda: self.request(f"/history/{job}"), job, seconds)
        return history[job]["status"]["messages"][-1]

    def latents(self, graph):
        path = self.folder / f"{uuid.uuid4()}.safetensors"
        save = {
            "class_type": "SaveStreams",
            "inputs": {"samples": ["sample", 0], "path": str(path)},
        }
        event, details = self.end(self.submit({**graph, "latents": save}))
        assert event == "execution_success", details
        streams = load_file(path)
        return [streams["video"], streams["audio"]]


def _write_loras(models):
    weights = load_file(models / "diffusion_models" / DIT)
    (models / "loras").mkdir()
    for number, name in enumerate(("style", "turbo", "unmatched")):
        lora = {}
        for i, (key, weight) in enumerate(weights.items()):
            if weight.ndim == 2 and "blocks." in key:
                is_lost = name == "unmatched" and key.startswith("token_refiner")
                stem = ("transformer." if is_lost else "diffusion_model.") + key[: -len(".weight")]
                rows, columns = weight.shape
                lora[f"{stem}.lora_A.weight"] = normal(1000 * number + i, 4, columns) / columns**0.5
                lora[f"{stem}.lora_B.weight"] = normal(1000 * number + i + 500, rows, 4) / 8
        save_file(lora, models / f"loras/{name}.safetensors")


def _install(folder, cases):
    tool, snapshot = cases.parent / "tools/to_comfy_layout.py", cases / "pipeline/tiny-h3/FL2VA"
    subprocess.run([sys.executable, tool, snapshot, folder / "models"], check=True)
    _write_loras(folder / "models")
    shutil.copy(cases / "dit/quantised/pruned_q8_0.gguf", folder / "models/diffusion_models")
    for name in ("custom_nodes", "input"):
        (folder / name).mkdir()
    shutil.copy(cases / "pipeline/image_96x64.png", folder / "input/picture.png")
    shutil.copy(Path(__file__).with_name("server_node.py"), folder / "custom_nodes")
    (folder / "custom_nodes/ditfuse").symlink_to(PACK)


@contextmanager
def serve(folder, cases):
    _install(folder, cases)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, Path(CHECKOUT, "main.py"), "--base-directory", folder]
    command += f"--listen 127.0.0.1 --port {port} --database-url sqlite:///:memory:".split()
    command += "--cpu --fp32-unet --fp32-text-enc --fp32-vae --disable-api-nodes".split()
    server = Server(folder, port)
    with open(folder / "log", "w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        wait_for(lambda: server.url in server.log() or process.poll() is not None, "ComfyUI", 180)
        assert process.poll() is None, server.log()
        yield server
    finally:
        process.kill()
        process.wait()
