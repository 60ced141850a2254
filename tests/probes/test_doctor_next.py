"""What `sidecar doctor` says to run next, and the config that it writes."""

# ruff: noqa: ASYNC240

import asyncio
import json
import shlex
from pathlib import Path

import pytest
from aiohttp import web
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.config import load_config, parse_config
from sidecar.probes.doctor import Diagnosis
from sidecar.probes.doctor_config import starting_targets
from sidecar.probes.doctor_speed import Speed, _speed_of
from tests.probes.test_doctor import CHAT, TEXT, USAGE, engine, stream

FILE = Path("my sidecar.yaml")
WRITE = ("--write-config", str(FILE))
DEFAULTS = parse_config({}).classes["interactive"].targets


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def sidecar(*arguments):
    return await asyncio.to_thread(CliRunner().invoke, app, arguments, catch_exceptions=False)


def next_command(result):
    program, *arguments = shlex.split(result.stdout.splitlines()[-1])
    assert program == "sidecar"
    return arguments


async def written():
    assert (await sidecar("check", str(FILE))).exit_code == 0
    return load_config(FILE, {})


async def paced(request):
    response = web.StreamResponse()
    await response.prepare(request)
    await asyncio.sleep(0.11)
    for _ in range(8):
        await response.write(f"data: {json.dumps(TEXT)}\n\n".encode())
        await asyncio.sleep(0.02)
    return response


@pytest.mark.parametrize("base", ["", "/v1"])
async def test_a_usable_engine_leads_to_serve(server, base):
    server.routes = engine("vllm", TEXT, USAGE)
    result = await sidecar("doctor", "--upstream", server.url + base)
    assert next_command(result) == ["serve", "--upstream", server.url]
    result = await sidecar("doctor", "--upstream", server.url + base, "--json")
    assert json.loads(result.stdout)["next"]["command"] == f"sidecar serve --upstream {server.url}"


@pytest.mark.parametrize(
    ("trouble", "advice"),
    [(None, "Start the engine"), ("/health", "Wait until"), (CHAT, "engine's log for why")],
)
async def test_an_unusable_engine_leads_to_its_fix_and_no_file(server, trouble, advice):
    server.routes = engine("vllm", TEXT) | {trouble: 503}
    if not trouble:
        await server.stop()
    arguments = ["doctor", "--upstream", server.url, *WRITE]
    result = await sidecar(*arguments)
    assert (result.exit_code, next_command(result), FILE.exists()) == (1, arguments, False)
    assert advice in " ".join(result.stdout.split())


async def test_following_the_advice_for_a_key_ends_in_a_config_without_it(server, monkeypatch):
    async def guarded(request):
        return stream(TEXT) if request.headers.get("Authorization") == "Bearer s3cret" else 401

    server.routes = engine("vllm") | {CHAT: guarded}
    refused = await sidecar("doctor", "--upstream", server.url, *WRITE)
    assert (refused.exit_code, FILE.exists()) == (1, False)
    monkeypatch.setenv("ENGINE_API_KEY", "wrong")
    wrong = await sidecar(*next_command(refused))
    assert "that the engine accepts" in wrong.stdout
    monkeypatch.setenv("ENGINE_API_KEY", "s3cret")
    result = await sidecar(*next_command(wrong))
    assert next_command(result) == ["serve", "--config", str(FILE)]
    assert (await written()).upstreams[0].api_key_env == "ENGINE_API_KEY"
    assert "s3cret" not in FILE.read_text() + result.output


async def test_a_key_in_place_of_its_variable_is_not_repeated(server):
    result = await sidecar("doctor", "--upstream", server.url, "--api-key-env", "s3cret", *WRITE)
    assert (result.exit_code, FILE.exists(), "s3cret" in result.output) == (2, False, False)


async def test_a_password_in_the_url_is_neither_written_nor_shown(server):
    server.routes = engine("vllm", TEXT)
    url = server.url.replace("//", "//me:s3cret@")
    result = await sidecar("doctor", "--upstream", url, *WRITE)
    assert url.replace("me:s3cret", "USER:PASSWORD") in next_command(result)
    assert "s3cret" not in FILE.read_text() + result.output
    assert (await written()).upstreams[0].url.authorization is None


async def test_the_targets_come_from_replies_with_prompts_that_no_cache_holds(server):
    server.routes = engine("vllm") | {CHAT: paced}
    result = await sidecar("doctor", "--upstream", server.url, "--json", *WRITE)
    speed = Speed(**json.loads(result.stdout)["speed"])
    targets = (await written()).classes["interactive"].targets
    assert speed.replies == 3
    assert targets.first_token >= 10 * speed.first_token_s > 1
    assert targets.tpot >= 5 * speed.tpot_s > 0
    assert (targets.wait, targets.silence) == (DEFAULTS.wait, DEFAULTS.silence)
    assert FILE.read_text().count("not measured") == 2
    asked = [await request.json() for request in server.requests if request.path == CHAT]
    assert len({body["messages"][0]["content"][:8] for body in asked}) == 4


@pytest.mark.parametrize(
    ("speeds", "expected"),
    [
        ([(0.02, 0.001)], {"first_token": 1, "tpot": 0.01, "completion": 30}),
        ([(2.5, 0.01), (0.1, 0.09)], {"first_token": 30, "tpot": 0.5, "completion": 1200}),
        ([(0.4, None)], {"first_token": 5}),
    ],
)
def test_targets_are_rounded_up_from_the_slowest_upstream(speeds, expected):
    diagnoses = [Diagnosis("", speed=Speed(3, *speed)) for speed in speeds]
    assert starting_targets([*diagnoses, Diagnosis("")]) == expected


def test_only_output_is_timed_and_a_failed_reply_is_not():
    role = {"choices": [{"delta": {"role": "assistant", "content": ""}}]}
    arrivals = [(0.1, [role]), *((at, [TEXT]) for at in (1, 2, 3, 4))]
    assert _speed_of(arrivals) == Speed(1, 1, 1)
    assert _speed_of([*arrivals, (9, [{"usage": {"completion_tokens": 7}}])]) == Speed(1, 1, 0.5)
    assert _speed_of([*arrivals, (9, [{"error": "no"}])]) is None
    assert _speed_of([(1, [TEXT] * 9)]) == Speed(1, 1, None)


async def test_what_was_not_measured_keeps_its_default(server):
    server.routes = engine("vllm", TEXT)
    await sidecar("doctor", "--upstream", server.url, "--no-generate", *WRITE)
    assert (await written()).classes["interactive"].targets == DEFAULTS
    assert FILE.read_text().count("not measured") == 4
    assert CHAT not in server.paths


async def test_a_models_name_stays_a_comment(server):
    name = "m\njournal: off\rlisten: x:1\u2028tls: 1\x85\x1b[2J" + " a: b" * 99
    server.routes = engine("vllm", TEXT, model=name)
    await sidecar("doctor", "--upstream", server.url, *WRITE)
    assert (await written()).journal == "auto"
    assert r"m\njournal: off" in FILE.read_text()


async def test_several_upstreams_are_carried_over(server):
    server.routes = engine("vllm", TEXT)
    upstreams = [{"name": name, "url": server.url, "models": ["m"]} for name in ("no", "a: #b")]
    Path("old.yaml").write_text(json.dumps({"upstreams": upstreams}))
    await sidecar("doctor", "--config", "old.yaml", *WRITE)
    kept = [(each.name, each.models) for each in (await written()).upstreams]
    assert kept == [("no", ["m"]), ("a: #b", ["m"])]


@pytest.mark.parametrize("while_it_measures", [False, True])
async def test_a_file_is_never_overwritten(server, while_it_measures):
    async def answer(request):
        FILE.write_text("mine")
        return stream(TEXT)

    server.routes = engine("vllm") | {CHAT: answer}
    if not while_it_measures:
        FILE.write_text("mine")
    result = await sidecar("doctor", "--upstream", server.url, *WRITE)
    assert (result.exit_code, FILE.read_text()) == (2, "mine")
    assert bool(server.requests) == while_it_measures
