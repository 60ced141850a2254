"""Real vLLM behind `sidecar serve --upstream URL`, with the official clients.

vLLM starts twice: on its default flags, and told to report times and cached tokens. The tests share
it in the order written, and the last one kills it.
"""

import contextlib
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest

from benchmarks.vllm_requests import PATHS, TOOL_APIS, USAGE, body, burst, long_prompt, tool_call
from benchmarks.vllm_server import REPORTING, SLOTS, vllm_server
from tests.e2e.clients import Clients, assert_answered
from tests.e2e.processes import clean_environment, eventually, sidecar_process
from tests.vllm.truth import assert_no_wait, assert_queued_in_turn, close_to

pytestmark = [
    pytest.mark.timeout(600, func_only=True),
    # The `openai` client says so of the completions API.
    pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning"),
]
both_ways = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
WAIT_TARGET_S = 5


@pytest.fixture(scope="module", params=[(), REPORTING], ids=["default", "reporting"])
def vllm(request):
    with vllm_server(*request.param) as server:
        # The first request on each API is slow for reasons of its own.
        for api, path in PATHS.items():
            httpx.post(server.url + path, json=body(api, tokens=2), trust_env=False, timeout=300)
        yield server


@contextlib.contextmanager
def clients_of_new_sidecar(vllm, folder):
    with sidecar_process(folder, vllm.url) as sidecar, contextlib.closing(Clients(sidecar)) as made:
        yield made


@pytest.fixture(scope="module")
def clients(vllm, tmp_path_factory):
    with clients_of_new_sidecar(vllm, tmp_path_factory.mktemp("sidecar")) as made:
        yield made


@pytest.fixture
def fresh(vllm, tmp_path):
    """Clients of a sidecar that has learned nothing."""
    with clients_of_new_sidecar(vllm, tmp_path) as made:
        yield made


def create(clients, api, request):
    """Through the API's official client. A stream is returned unread."""
    endpoint = {
        "chat": lambda: clients.openai.chat.completions,
        "completions": lambda: clients.openai.completions,
        "responses": lambda: clients.openai.responses,
        "messages": lambda: clients.anthropic.messages,
    }[api]()
    extra = {
        key: request[key] for key in ("temperature", "ignore_eos", "min_tokens") if key in request
    }
    return endpoint.create(**{k: v for k, v in request.items() if k not in extra}, extra_body=extra)


def ask(clients, api, request):
    """The events of a stream, or a whole reply as the only one."""
    reply = create(clients, api, request)
    return [part.to_dict() for part in (reply if request["stream"] else [reply])]


def ask_and_count(vllm, clients, api, request):
    """The reply and its record, once that is found to hold the counts of vLLM's own metrics."""
    before = vllm.totals()
    parts = ask(clients, api, request)

    def counted():
        added = vllm.totals() - before
        return added["request_success_total"] and added

    added = eventually(counted, "vLLM to count the request")
    cached = added["prefix_cache_hits_total"] if vllm.reports_times or api == "responses" else 0
    counts = added["prompt_tokens_total"], added["generation_tokens_total"], cached
    return parts, clients.reported(*counts)


def post(clients, api, request):
    """A request's record. Unlike `ask`, several threads can use it at once."""
    reply = clients.http.post(PATHS[api], json=request, timeout=300).raise_for_status()
    return clients.sidecar.record(reply.headers)


def doctor(vllm, *arguments):
    command = [sys.executable, "-m", "sidecar", "doctor", "--json", "--upstream", vllm.url]
    result = subprocess.run([*command, *arguments], env=clean_environment(), capture_output=True)
    return result.returncode, json.loads(result.stdout)


@both_ways
@pytest.mark.parametrize("api", PATHS)
def test_each_api_is_timed_and_counted_exactly(vllm, clients, api, stream):
    parts, record = ask_and_count(vllm, clients, api, body(api, stream=stream))
    assert len(parts) > 1 if stream else parts[0]["usage"]
    assert_answered(record, stream=stream)
    assert record["output_tokens"] == 6
    assert_no_wait(record)
    if api != "messages":
        assert (record["engine_wait_source"] == "reported") == vllm.reports_times


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_a_client_gets_the_usage_event_only_if_it_asked(vllm, clients, api):
    asked, _ = ask_and_count(vllm, clients, api, body(api, stream=True, **USAGE))
    unasked, _ = ask_and_count(vllm, clients, api, body(api, stream=True))
    assert (asked[-1]["choices"], asked[-1]["usage"]["completion_tokens"]) == ([], 6)
    assert all(part["choices"] and not part.get("usage") for part in unasked)
    assert unasked[-1]["system_fingerprint"] == asked[-1]["system_fingerprint"]


@both_ways
@pytest.mark.parametrize("api", TOOL_APIS)
def test_a_tool_call_is_usable_output(vllm, clients, api, stream):
    parts, record = ask_and_count(vllm, clients, api, tool_call(api, stream))
    assert '"name": "weather"' in json.dumps([part.get("output", part) for part in parts])
    assert_answered(record, stream=stream)
    finish = {"chat": "tool_calls", "responses": "completed", "messages": "tool_use"}[api]
    assert (record["finish_reason"], record["cause"]) == (finish, None)


def test_a_refusal_reaches_the_client(clients):
    with pytest.raises(openai.BadRequestError, match="2048"):
        ask(clients, "chat", body("chat", tokens=4096, stream=True))
    assert clients.record()["outcome"] == "client_error"


def test_a_lone_stream_with_two_choices_did_not_wait(vllm, clients):
    request = body("chat", stream=True, n=2, temperature=1, ignore_eos=True)
    ask(clients, "chat", request)
    record = clients.record()
    assert (record["output_tokens"], record["token_source"]) == (12, "reported")
    assert_no_wait(record)


def test_cached_prompts_do_not_turn_the_prefill_of_new_ones_into_waits(vllm, clients, fresh):
    ask(clients, "chat", body("chat", long_prompt("cached"), 1))
    for seed in ("cached", "cached", "cached", "one", "two", "three"):
        request = body("chat", long_prompt(seed), 1, stream=True)
        _, record = ask_and_count(vllm, fresh, "chat", request)
        assert_no_wait(record)
        assert bool(record["cached_tokens"]) == (vllm.reports_times and seed == "cached")


@both_ways
def test_each_wait_in_a_queue_belongs_to_its_own_request(vllm, fresh, stream):
    before, requests = vllm.totals(), burst(stream)
    with ThreadPoolExecutor(len(requests)) as threads:
        records = list(threads.map(lambda request: post(fresh, "chat", request), requests))
    waits = [record["wait_s"] for record in records]
    assert_queued_in_turn(records, SLOTS)
    assert sum(waits) == close_to((vllm.totals() - before)["request_queue_time_seconds_sum"])
    for record in records:
        assert (record["verdicts"]["wait"] == "missed") == (record["wait_s"] > WAIT_TARGET_S)


@both_ways
def test_a_client_that_leaves_frees_its_slot(vllm, clients, stream):
    request = body("chat", tokens=1900, stream=stream, ignore_eos=True)
    before = vllm.totals()
    if stream:
        with create(clients, "chat", request) as events:
            assert any(event.choices[0].delta.content for event in events)
    else:
        with pytest.raises(openai.APITimeoutError):
            create(clients, "chat", request | {"timeout": 2})
    eventually(lambda: not clients.sidecar.total("in_flight_requests"), "the sidecar to notice")
    [record] = clients.sidecar.admin.get("/api/requests?limit=1").json()["requests"]
    ending = ("cancelled", "streaming") if stream else ("abandoned", "awaiting_output")
    assert (record["outcome"], record["cause"]) == ending
    eventually(lambda: not vllm.totals()["num_requests_running"], "vLLM to drop it")
    assert 0 < (vllm.totals() - before)["generation_tokens_total"] < 1900


def test_doctor_says_which_requests_get_a_queue_time(vllm):
    status, report = doctor(vllm)
    assert (status, report["usable"], report["engine"]) == (0, True, "vllm")
    found = report["findings"]
    assert (found["stream_tokens"]["available"], found["engine_metrics"]["available"]) == (
        "yes",
    ) * 2
    assert found["queue_time"]["available"] == "partly"
    assert ("/v1/messages" in found["queue_time"]["detail"]) == vllm.reports_times
    advice = " ".join(found["queue_time"]["fixes"] + found["cached_tokens"]["fixes"])
    assert [flag in advice for flag in REPORTING] == [not vllm.reports_times] * 2


@pytest.fixture(scope="module")
def freeze(vllm, tmp_path_factory):
    """What was seen while, and after, a stopped core held three whole replies and a stream.

    Both runs of `doctor` take place during the freeze.
    """
    requests = [body("chat", f"Hi {n}", 2, stream=n == 3) for n in range(4)]
    with (
        clients_of_new_sidecar(vllm, tmp_path_factory.mktemp("sidecar")) as clients,
        ThreadPoolExecutor(6) as threads,
    ):
        sidecar = clients.sidecar
        post(clients, "chat", body("chat", tokens=2))

        def observe():
            return {
                "overdue": sidecar.total("overdue_requests", objective="wait"),
                "missed": sidecar.total("slo_verdicts_total", objective="wait", verdict="missed"),
                "oldest": sidecar.total("oldest_wait_seconds"),
                "log": sidecar.log.read_text()[logged:],
            }

        with vllm.frozen():
            logged = len(sidecar.log.read_text())
            whole = [threads.submit(post, clients, "chat", request) for request in requests[:3]]
            eventually(lambda: sidecar.total("in_flight_requests") == 3, "them to arrive")
            began = time.monotonic()
            unasked = doctor(vllm, "--no-generate")
            doctor_began = time.monotonic()
            asked = doctor(vllm)
            seen = {"doctor": (asked, unasked), "doctor_s": time.monotonic() - doctor_began}
            seen |= {"whole_s": time.monotonic() - began} | observe()
            streamed = threads.submit(post, clients, "chat", requests[3])
            eventually(lambda: sidecar.total("in_flight_requests") == 4, "the stream to arrive")
            time.sleep(WAIT_TARGET_S)
            seen["held_s"] = time.monotonic() - began
        return seen | {"whole": [r.result() for r in whole], "stream": streamed.result()}


def test_a_freeze_is_a_wait_and_a_miss(freeze):
    for record in freeze["whole"]:
        assert 0.9 * freeze["held_s"] < record["wait_s"] < record["final_s"]
    assert 0.9 * WAIT_TARGET_S < freeze["stream"]["wait_s"] <= freeze["stream"]["first_token_s"]
    for record in freeze["whole"]:
        assert (record["verdicts"]["wait"], record["verdicts"]["on_time"]) == ("missed", "missed")


def test_a_freeze_shows_while_it_lasts(freeze):
    assert (freeze["overdue"], freeze["missed"]) == (3, 3)
    assert freeze["oldest"] > 0.8 * freeze["whole_s"]
    assert "warning" in [json.loads(line)["level"] for line in freeze["log"].splitlines()]


def test_doctor_fails_soon_on_a_frozen_core(freeze):
    (status, asked), (_, unasked) = freeze["doctor"]
    assert (status, asked["usable"], unasked["usable"]) == (1, False, None)
    assert freeze["doctor_s"] < 30


def test_a_killed_core_fails_every_request_as_the_engines_error(vllm, fresh):
    sidecar = fresh.sidecar
    # Each of the two runs has output on two of the APIs.
    apis = list(PATHS)[:: -1 if vllm.reports_times else 1]
    flowing = [
        create(fresh, api, body(api, tokens=1900, stream=True, min_tokens=1900))
        for api in apis[:SLOTS]
    ]
    for events in flowing:
        for _ in range(6):
            next(events)
    queued = [(api, True) for api in apis[SLOTS:]] + [(api, False) for api in apis]
    with ThreadPoolExecutor(len(queued) + SLOTS) as threads:
        calls = [threads.submit(list, events) for events in flowing]
        calls += [threads.submit(ask, fresh, api, body(api, stream=s)) for api, s in queued]
        eventually(lambda: vllm.totals()["num_requests_waiting"] == len(queued), "them to queue")
        vllm.core.kill()
    # No client may take what it got for an answer.
    assert all(call.exception() for call in calls)
    for call in calls[-len(apis) :]:
        assert isinstance(
            call.exception(), openai.InternalServerError | anthropic.InternalServerError
        )
    eventually(lambda: not sidecar.total("in_flight_requests"), "them to end")
    records = sidecar.admin.get("/api/requests").json()["requests"]
    assert [record["outcome"] for record in records] == ["upstream_error"] * len(calls)
    assert {record["final_s"] for record in records} == {None}
    eventually(lambda: sidecar.admin.get("/readyz").status_code == 503, "it to show as down")
