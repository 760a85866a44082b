"""How quickly `ditfuse serve` answers while a job keeps every core busy, with random weights."""

import argparse
import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HEALTH_MARK_MS = 100
SMALL = {"prompt": "a red fox in snow", "size": "32x32", "frames": 5, "steps": 2}
LONG = {"prompt": "a red fox in snow", "size": "640x384", "seconds": 5, "steps": 100}


def ask(port: int, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
    """On a new connection, as a load balancer's check is."""
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request(
        method, path, json.dumps(body) if body else None, {"Content-Type": "application/json"}
    )
    with connection.getresponse() as response:
        answer = json.load(response)
    connection.close()
    if response.status != 200:
        raise RuntimeError(answer)
    return answer


def report(port: int, count: int, method: str, path: str, body: dict[str, Any] | None) -> float:
    """Prints the times, and gives the longest in milliseconds."""
    times = []
    for _ in range(count):
        time.sleep(0.01)
        start = time.perf_counter()
        ask(port, method, path, body)
        times.append(1000 * (time.perf_counter() - start))
    name = f"{method} {path.partition('video_')[0]}"
    print(f"{name:20}{count:6}{statistics.median(times):12.1f}{max(times):12.1f}")
    return max(times)


def measure(port: int) -> bool:
    video = f"/v1/videos/{ask(port, 'POST', '/v1/videos', LONG)['id']}"
    while ask(port, "GET", video)["stage"] != "denoising":
        time.sleep(0.05)
    print(f"{'During a job':20}{'asked':>6}{'median ms':>12}{'longest ms':>12}")
    health = report(port, 1000, "GET", "/health", None)
    report(port, 200, "GET", video, None)
    report(port, 50, "POST", "/v1/videos", SMALL)
    if ask(port, "GET", video)["status"] != "in_progress":
        raise RuntimeError("the job ended before the measurements did")
    print(f"/health within {HEALTH_MARK_MS} ms: {'met' if health <= HEALTH_MARK_MS else 'MISSED'}")
    return health <= HEALTH_MARK_MS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    program = parser.parse_args().build.resolve() / "ditfuse"
    with tempfile.TemporaryDirectory() as folder:
        synth = "synth -q --part all -o models"
        subprocess.run([program, *synth.split()], cwd=folder, check=True)
        serve = "serve -q -d models --jobs jobs --port 0 --device cpu"
        with subprocess.Popen(
            [program, *serve.split()], cwd=folder, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                assert server.stdout
                return 0 if measure(int(server.stdout.readline().rpartition(":")[2])) else 1
            finally:
                server.terminate()


if __name__ == "__main__":
    sys.exit(main())
