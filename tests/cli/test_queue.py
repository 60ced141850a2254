"""`sidecar queue` and SIGHUP, against the real command."""

import json
import signal

import httpx
import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from tests.e2e.processes import eventually, fake_engine, free_addresses, sidecar_process
from tests.rig import WITH_TOKEN
from tests.wire import CHAT, Client, chat_body

# Any setting will do. With none, the sidecar is given no file to reload.
IN_FILE = {"retry_window": "60s"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sidecar")


@pytest.fixture(scope="module")
def sidecar(folder, tmp_path_factory):
    with (
        fake_engine(tmp_path_factory.mktemp("engine"), "--any-model") as (engine, _),
        sidecar_process(
            folder, engine, WITH_TOKEN | {"SIDECAR_MAX_CONCURRENCY": 1}, **IN_FILE
        ) as running,
    ):
        yield running


def queue(sidecar, *arguments, env=WITH_TOKEN):
    return CliRunner().invoke(
        app, ["queue", *arguments, "--admin", str(sidecar.admin.base_url)], env=env
    )


def listed(sidecar):
    return json.loads(queue(sidecar, "list", "--json").stdout)


async def test_pause_list_cancel_and_resume(sidecar):
    assert "paused" in queue(sidecar, "pause", "interactive").stdout
    client = await Client.connect(sidecar.url)
    await client.request("POST", CHAT, chat_body(model="\x1b[2J[red]")).writer.drain()
    [request] = eventually(lambda: listed(sidecar)["requests"], "the request")
    row = queue(sidecar, "list").stdout.splitlines()[-1].split()
    assert row[1:] == [
        request["id"],
        "interactive",
        "queued",
        "-",
        "1",
        "anonymous",
        "-",
        r"\x1b[2J[red]",
    ]
    refused = queue(sidecar, "retry", request["id"])
    assert (refused.exit_code, "still queued" in refused.stderr) == (1, True)
    assert queue(sidecar, "cancel", request["id"]).exit_code == 0
    assert (await client.whole()).status == 503
    assert "paused" not in queue(sidecar, "resume").stdout
    client.close()


def test_limit(sidecar):
    assert "4 (auto, set by an operator)" in queue(sidecar, "limit", "auto").stdout
    for value, limit in (("7", 7), ("off", None), ("config", 1)):
        assert (
            json.loads(queue(sidecar, "limit", value, "--json").stdout)["upstreams"][0]["limit"]
            == limit
        )


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["limit", "0"], WITH_TOKEN, "is not a limit"),
        (["pause", "bach"], WITH_TOKEN, "no such class; choose from interactive"),
        (["cancel", ""], WITH_TOKEN, "not a request's id"),
        (["cancel", "nope"], WITH_TOKEN, "no such request"),
        (["pause"], {"SIDECAR_ADMIN_TOKEN": "wrong"}, "set SIDECAR_ADMIN_TOKEN"),
    ],
)
def test_bad_input_names_its_cause(sidecar, arguments, env, message):
    result = queue(sidecar, *arguments, env=env)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_the_wrong_port_is_named_as_such(sidecar):
    cases = {free_addresses()[0]: (1, "no answer"), sidecar.upstream: (2, "not a sidecar's admin")}
    for address, (code, message) in cases.items():
        result = CliRunner().invoke(app, ["queue", "list", "--admin", address])
        assert (result.exit_code, message in result.stderr) == (code, True)


def test_sighup_reloads_under_a_stream_and_survives_a_bad_file(sidecar, folder):
    def reload(text):
        (folder / "config.yaml").write_text(text)
        sidecar.process.send_signal(signal.SIGHUP)

    body = chat_body(stream=True, max_tokens=60, ignore_eos=True)
    with httpx.stream("POST", sidecar.url + CHAT, json=body, trust_env=False) as response:
        reload("classes: {rag: {goal: 0.5}}")
        eventually(lambda: sidecar.total("slo_goal_ratio", **{"class": "rag"}), "the reload")
        reload("\nclases: {}")
        eventually(lambda: not sidecar.total("config_reload_ok"), "the refusal")
        assert response.read().endswith(b"data: [DONE]\n\n")
    assert sidecar.total("slo_goal_ratio", **{"class": "rag"}) == 0.5
    assert "config.yaml:2: clases: unknown key" in (folder / "output.log").read_text()
