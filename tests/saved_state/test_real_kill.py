"""A real process, and a real `kill -9`."""

import httpx

from sidecar.config import Address
from sidecar.saved_state.file import StateFile
from tests.e2e.processes import eventually
from tests.replacement.test_processes import service  # noqa: F401
from tests.wire import CHAT, chat_body


def test_a_pause_and_a_task_outlast_a_replacement_and_a_kill(service):  # noqa: F811
    token = {"SIDECAR_ADMIN_TOKEN": "t0ken"}
    headers = {"Authorization": "Bearer t0ken", "X-Sidecar-Task": "job"}
    file = StateFile(service.state, Address.parse(service.listen))

    def send(url, body=None):
        method = "GET" if body is None else "POST"
        response = httpx.request(method, url, json=body, headers=headers, trust_env=False)
        return response.raise_for_status().json()

    service.serve(**token)
    send(service.url + CHAT, chat_body(model="simulated", max_tokens=2))
    second = service.serve("--replace", **token)
    send(f"http://{service.admin}/api/queue/pause", {"class": "batch"})
    eventually(lambda: any(p == "holds" and b"batch" in b for p, _, b in file.read()), "a save")
    second.kill()
    second.wait()
    service.serve(**token)
    assert "sidecar queue resume batch" in service.log.read_text()
    send(service.url + CHAT, chat_body(model="simulated", max_tokens=2))
    assert send(f"http://{service.admin}/api/tasks/job")["calls"] == 2
