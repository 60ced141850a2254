"""The second half of scripts/check-image: runs the image's own commands, as its own user."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil

from tests.e2e.processes import eventually, running

STATE = "/var/lib/llm-slo-sidecar"
CHAT = {"model": "simulated", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def check(container, buildah, folder):
    config = json.loads(output(*buildah, "inspect", container))["Docker"]["config"]
    root = output(*buildah, "mount", container)
    for name in ("state", "engine", "sidecar"):
        (folder / name).mkdir()
    # As Docker does for a new volume.
    owner = Path(root + STATE).stat()
    os.chown(folder / "state", owner.st_uid, owner.st_gid)
    (folder / "state").chmod(owner.st_mode)
    output("ip", "link", "set", "lo", "up")
    run = [*buildah, "run", "--volume", f"{folder / 'state'}:{STATE}"]
    inside = [*run, container, "--"]
    # `buildah run` has no read-only flag, and on a read-only root cannot make its mount points.
    for file in ("etc/hosts", "etc/hostname", "etc/resolv.conf"):
        Path(root, file).touch()
    output("mount", "--bind", "-o", "ro", root, root)
    # It also makes and removes /run/.containerenv, and crashes if it cannot. This is root's alone.
    output("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", f"{root}/run")

    assert output(*inside, "id", "-u") == "65532"
    write = subprocess.run([*inside, "touch", "/tmp/file"], capture_output=True, text=True)
    assert "Read-only file system" in write.stderr, write
    health_check = [*inside, *config["Healthcheck"]["Test"][1:]]
    down = subprocess.run(health_check, capture_output=True, text=True)
    assert down.returncode == 1, down
    assert "no answer" in down.stderr, down

    engine = [*inside, *config["Entrypoint"], "fake-engine"]
    serve = [*run, "--env", "SIDECAR_UPSTREAM=http://127.0.0.1:8000", container, "--"]
    serve += [*config["Entrypoint"], *config["Cmd"]]
    with (
        running(engine, "http://127.0.0.1:8000/health", folder / "engine"),
        running(serve, "http://127.0.0.1:8801/readyz", folder / "sidecar") as buildah_run,
        # Not 127.0.0.1, so that a listener bound to that address alone would fail.
        httpx.Client(base_url="http://127.0.0.2:8800", trust_env=False, timeout=60) as client,
    ):
        output(*health_check)
        process = psutil.Process(buildah_run.pid).children(recursive=True)[-1]
        faults = "http://127.0.0.1:8000/simulated/faults"
        client.post(faults, json={"freeze_rate": 1}).raise_for_status()
        with client.stream("POST", "/v1/chat/completions", json=CHAT) as response:
            print(f"The sidecar holds {process.memory_info().rss / 2**20:.0f} MiB")
            process.send_signal(signal.SIGTERM)
            eventually(lambda: client.get("http://127.0.0.2:8801/readyz").is_error, "the drain")
            client.delete(faults).raise_for_status()
            assert response.read().endswith(b"data: [DONE]\n\n")
        eventually(lambda: buildah_run.poll() is not None, "the sidecar to exit")
        assert buildah_run.returncode == 0

    assert (folder / "state/keys/hash.key").stat().st_size
    exported = output(*inside, "sidecar", "export", "journals/journal.db")
    assert json.loads(exported)["outcome"] == "completed"
    size = output("du", "-sm", f"{root}/opt/sidecar").split()[0]
    print(f"The image adds {size} MiB to its base")
    print("Passed: not root, read-only, healthy; a stream outlived SIGTERM and is in the journal")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        try:
            check(sys.argv[1], sys.argv[2:], scratch)
        except Exception:
            for log in scratch.glob("*/output.log"):
                print(log.read_text(), file=sys.stderr)
            raise
