import asyncio
import itertools
import json

import pytest
import typer
from typer.testing import CliRunner

from sidecar import cli
from sidecar.cli.doctor import doctor
from sidecar.probes import doctor_evidence

CHAT = "/v1/chat/completions"
TEXT = {"choices": [{"delta": {"content": "Hi"}}]}
USAGE = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 1}}


def stream(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"


def engine(owner, *events, model="m"):
    return {"/v1/models": {"data": [{"id": model, "owned_by": owner}]}, CHAT: stream(*events)}


@pytest.fixture
def run(server, tmp_path):
    app = typer.Typer()
    app.command()(doctor)

    async def run(*arguments, **config):
        (tmp_path / "config.yaml").write_text(json.dumps(config))
        common = ["--upstream", server.url, "--config", str(tmp_path / "config.yaml")]
        return await asyncio.to_thread(
            CliRunner().invoke, app, [*common, *arguments], catch_exceptions=False
        )

    return run


@pytest.fixture
def findings(run):
    async def findings(*arguments, **config):
        result = await run("--json", *arguments, **config)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)["findings"]

    return findings


async def test_a_default_vllm_is_told_its_flags(server, run):
    server.routes = engine("vllm", TEXT, USAGE)
    result = await run(request_usage=True)
    assert result.exit_code == 0
    assert "request_usage" not in result.stdout
    for expected in (
        "vLLM",
        "ran one chat completion",
        "--enable-prompt-tokens-details",
        "--enable-per-request-metrics",
        "--reasoning-parser",
        "--disable-log-stats",
    ):
        assert expected in " ".join(result.stdout.split())
    assert server.paths.count(CHAT) == 1


async def test_a_vllm_with_every_flag_needs_no_fix(server, findings):
    usage = USAGE["usage"] | {"prompt_tokens_details": {"cached_tokens": 0}}
    thought = {"choices": [{"delta": {"reasoning": "Hm"}}], "usage": usage}
    server.routes = engine("vllm", thought, USAGE | {"metrics": {"queue_time_ms": 0}})
    server.routes["/metrics"] = 'vllm:num_requests_waiting{model_name="a b"} 0.0\n'
    server.routes["/dcgm"] = 'DCGM_FI_DEV_GPU_TEMP{gpu="0",UUID="GPU-a",modelName="L4"} 48\n'
    found = await findings(probes={"dcgm_url": f"{server.url}/dcgm"})
    assert found["gpu"]["detail"] == "read through the DCGM exporter: L4 (GPU-a)"
    assert (found["queue_time"]["fixes"], found.pop("queue_time")["available"]) == ([], "partly")
    assert {(f["available"], len(f["fixes"])) for f in found.values()} == {("yes", 0)}
    assert [topic for topic in found if found[topic]["inferred"]] == ["model_loading"]


@pytest.mark.parametrize("request_usage", [True, False])
async def test_it_says_which_requests_get_vllms_queue_time(server, findings, request_usage):
    server.routes = engine("vllm", TEXT, USAGE | {"metrics": {"queue_time_ms": 0}})
    found = await findings(request_usage=request_usage)
    read, _, estimated = found["queue_time"]["detail"].partition("sends none")
    assert "chat, completions and Responses" in read
    assert all(kind in estimated for kind in ("/v1/messages", "n above 1", "several prompts"))
    assert ("does not ask for usage" in estimated) != request_usage
    for topic in ("queue_time", "stream_tokens"):
        assert any("request_usage" in fix for fix in found[topic]["fixes"]) != request_usage


@pytest.mark.parametrize("metrics", [404, "vllm:generation_tokens_total 7"])
async def test_a_frozen_engine_is_given_up_on(server, run, monkeypatch, metrics):
    monkeypatch.setattr(doctor_evidence, "STALL_S", 0.01)
    server.routes = engine("vllm") | {CHAT: server.hang, "/metrics": metrics}
    result = await run("--json")
    assert (result.exit_code, json.loads(result.stdout)["usable"]) == (1, False)
    assert "frozen" in result.stdout


async def test_a_busy_engine_is_waited_for_while_its_metrics_move(server, run, monkeypatch):
    monkeypatch.setattr(doctor_evidence, "STALL_S", 1.0)
    reads, outlasted = itertools.count(), asyncio.Event()

    async def metrics(request):
        if (tokens := next(reads)) > 6:
            outlasted.set()
        return f"vllm:generation_tokens_total {tokens}"

    async def chat(request):
        await outlasted.wait()
        return stream(TEXT)

    server.routes = engine("vllm") | {CHAT: chat, "/metrics": metrics}
    assert json.loads((await run("--json")).stdout)["usable"] is True


async def test_a_model_that_must_load_is_waited_for(server, run, monkeypatch):
    monkeypatch.setattr(doctor_evidence, "STALL_S", 0)
    server.routes = engine("library", TEXT) | {"/api/version": {"version": "0.24.0"}}
    assert json.loads((await run("--json", "--model", "m")).stdout)["usable"] is True
    server.routes |= {"/api/ps": {"models": [{"name": "m:latest"}]}, CHAT: server.hang}
    assert json.loads((await run("--json", "--model", "m")).stdout)["usable"] is False


@pytest.mark.parametrize(("step", "usable", "word"), [(0, None, "unknown"), (1, True, "yes")])
async def test_without_generating_only_others_tokens_show_it_usable(
    server, run, monkeypatch, step, usable, word
):
    monkeypatch.setattr(doctor_evidence, "WATCH_S", 0)
    tokens = itertools.count(7, step)

    async def metrics(request):
        return f"vllm:generation_tokens_total {next(tokens)}"

    server.routes = engine("vllm") | {"/metrics": metrics}
    result = await run("--no-generate", "--json")
    assert (result.exit_code, json.loads(result.stdout)["usable"]) == (0, usable)
    assert f"Usable {word}" in " ".join((await run("--no-generate")).stdout.split())


async def test_a_queue_time_that_is_not_reported_is_said_to_be_estimated(server, findings):
    server.routes = engine("someone", TEXT)
    assert "estimates" in (await findings())["queue_time"]["detail"]
    server.routes = engine("llamacpp", TEXT | {"timings": {"prompt_ms": 3.5}})
    assert (await findings())["queue_time"]["available"] == "yes"


async def test_triton_is_told_to_name_its_metrics_port(server, findings):
    server.routes = {"/v2": {"name": "triton"}, "/other": "nv_inference_pending_request_count 2"}
    assert (await findings())["engine_metrics"]["fixes"] == ["set probes.engine_metrics_url"]
    found = await findings(probes={"engine_metrics_url": f"{server.url}/other"})
    assert found["engine_metrics"]["available"] == "yes"


async def test_a_gpu_that_is_not_there_is_named(server, findings):
    server.routes = engine("vllm", TEXT)
    gpu = (await findings(probes={"gpus": ["GPU-absent"]}))["gpu"]
    assert gpu["available"] == "no"
    assert "GPU-absent" in gpu["detail"]


async def test_sglang_is_judged_by_the_flags_that_it_lists(server, findings):
    server.routes = engine("sglang")
    server.routes["/server_info"] = {"enable_cache_report": False, "reasoning_parser": "qwen3"}
    found = await findings("--no-generate")
    assert found["cached_tokens"]["fixes"] == ["start the engine with --enable-cache-report"]
    assert found["reasoning_split"]["available"] == "yes"
    assert found["stream_tokens"]["inferred"]
    assert not {CHAT, "/health"} & set(server.paths)


@pytest.mark.parametrize(
    ("events", "request_usage", "available"),
    [([TEXT, USAGE], False, "partly"), ([TEXT, USAGE], True, "yes"), ([TEXT], True, "no")],
)
async def test_request_usage_helps_only_if_the_engine_obeys(
    server, findings, events, request_usage, available
):
    server.routes = engine("someone", *events)
    found = await findings(request_usage=request_usage)
    assert found["stream_tokens"]["available"] == available


async def test_ollama_is_not_made_to_load_a_model(server, run):
    server.routes = engine("library", TEXT, USAGE) | {"/api/version": {"version": "0.24.0"}}
    assert "--model" in (await run()).stdout
    assert CHAT not in server.paths
    server.routes["/api/ps"] = {"models": [{"name": "warm:latest"}]}
    await run()
    assert (await server.requests[-1].json())["model"] == "warm:latest"


async def test_a_missing_key_is_told_from_a_wrong_one(server, run, findings, monkeypatch):
    server.default = (401, {"error": "hunter2 is not a key"})
    assert "api_key_env" in (await findings())["access"]["fixes"][0]
    keyed = [{"url": server.url, "api_key_env": "ENGINE_KEY"}]
    assert "ENGINE_KEY" in (await findings(upstreams=keyed))["access"]["fixes"][0]
    monkeypatch.setenv("ENGINE_KEY", "hunter2")
    output = (await run("--model", "m", upstreams=keyed)).output
    assert "refused with 401" in output
    assert "hunter2" not in output


@pytest.mark.parametrize(
    ("routes", "expected"),
    [
        ({"/health": 503}, "not ready"),
        ({CHAT: (500, {"error": {"message": "out of memory"}})}, "out of memory"),
        ({CHAT: stream(TEXT, {"error": "out of memory"})}, "out of memory"),
    ],
)
async def test_an_engine_that_cannot_serve_exits_1(server, run, routes, expected):
    server.routes = engine("vllm") | routes
    result = await run("--json")
    assert (result.exit_code, json.loads(result.stdout)["usable"]) == (1, False)
    assert expected in result.stdout


async def test_an_absent_engine_exits_1_without_showing_credentials(server, run):
    await server.stop()
    result = await run("--upstream", f"http://me:hunter2@127.0.0.1:{server.port}")
    assert result.exit_code == 1
    assert "connection refused" in result.stdout
    assert "hunter2" not in result.output


@pytest.mark.parametrize(("flag", "value"), [("--upstream", "nonsense"), ("--model", "absent")])
async def test_bad_input_exits_2_and_names_the_flag(server, run, flag, value):
    server.routes = engine("vllm") | {CHAT: 404}
    result = await run(flag, value)
    assert (result.exit_code, result.stdout) == (2, "")
    assert flag in result.stderr


async def test_the_engines_text_stays_text(server, run):
    name = "[red]m\x1b[2J\nUsable"
    server.routes = engine("vllm", model=name) | {CHAT: (400, {"error": "\x9b31m\r"})}
    output = (await run()).stdout
    assert r"[red]m\x1b[2J\nUsable" in output
    assert all(line.isprintable() for line in output.split("\n"))


async def test_answers_of_the_wrong_shape_are_survived(server, findings):
    odd = [{"choices": "x", "usage": 1}, {"choices": [{"delta": "x"}], "timings": []}, [], None]
    server.routes = engine("vllm", *odd) | {"/metrics": "\x00{"}
    assert (await findings())["stream_tokens"]["available"] == "no"


async def test_a_url_that_ends_in_v1_gets_a_warning(server, run):
    server.routes = engine("vllm", TEXT)
    assert "/v1/v1" not in (await run()).stdout
    assert "/v1/v1" in (await run("--upstream", f"{server.url}/v1")).stdout


async def test_every_upstream_is_examined(server, tmp_path):
    server.default = (401, {"error": "no key"})
    upstreams = [{"url": server.url, "name": name} for name in "ab"]
    upstreams.append({"url": f"unix:{tmp_path}/gone.sock"})
    (file := tmp_path / "config.yaml").write_text(json.dumps({"upstreams": upstreams}))
    arguments = ["doctor", "--config", str(file), "--json"]
    result = await asyncio.to_thread(CliRunner().invoke, cli.app, arguments)
    report = json.loads(result.stdout)
    assert (result.exit_code, report["usable"]) == (1, False)
    assert [each["usable"] for each in report["upstreams"]] == [None, None, False]
    assert "upstreams[1].api_key_env" in report["upstreams"][1]["findings"]["access"]["fixes"][0]
