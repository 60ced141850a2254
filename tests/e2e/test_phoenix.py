"""What Arize Phoenix, a real trace viewer, makes of the OpenAI SDK's calls through a sidecar."""

import contextlib
import json
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from http.client import HTTPConnection

import httpx
import openai
import psutil
import pytest

from tests.e2e.processes import (
    PATIENCE,
    eventually,
    fake_engine,
    free_addresses,
    running,
    sidecar_process,
)
from tests.programs import ROOT, TOOLS, require
from tests.wire import chat_body

SECRET = "zq7secret"
CHAT = "chat llama-3"
# For a wait to get a span, which takes 1 ms.
LONG_ENOUGH = 0.1
LOOK_UP = [{"type": "function", "function": {"name": SECRET}}]
LIST = """{ projects { edges { node { spans(first: 100, filterCondition: "parent_id is None") {
  edges { node { name spanKind statusMessage cumulativeTokenCountTotal context { traceId } } }
} } } } }"""


class Traffic:
    """Each method makes one call or task, and returns the tokens that the SDK was told of."""

    def __init__(self, engine, sidecar, client):
        self.engine, self.sidecar, self.client = engine, sidecar, client

    def set_faults(self, **faults):
        self.engine.post("/simulated/faults", json=faults).raise_for_status()

    def await_in_flight(self, count):
        eventually(lambda: self.sidecar.total("in_flight_requests") == count, f"{count} in flight")

    def streamed(self, question):
        *_, last = self.client.chat.completions.create(
            model="llama-3",
            messages=[{"role": "user", "content": f"{SECRET} {question}"}],
            stream=True,
            stream_options={"include_usage": True},
        )
        return last.usage.total_tokens

    def retried(self):
        self.set_faults(error_next=1)
        return self.streamed("retried")

    def queued(self):
        """One holds the only slot, while a second leaves the queue and a third stays in it."""
        self.set_faults(freeze_rate=1)
        with ThreadPoolExecutor() as threads:
            holder = threads.submit(self.streamed, "holds the slot")
            self.await_in_flight(1)
            waiter = threads.submit(self.streamed, "waits in the queue for it")
            self.await_in_flight(2)
            leaver = HTTPConnection(self.sidecar.url.removeprefix("http://"))
            leaver.request("POST", "/v1/chat/completions", json.dumps(chat_body(model="llama-3")))
            self.await_in_flight(3)
            time.sleep(LONG_ENOUGH)
            leaver.close()
            self.await_in_flight(2)
            self.set_faults(freeze_rate=0)
            return holder.result(), waiter.result()

    def task(self):
        self.set_faults(error_next=1)
        messages, tokens = [{"role": "user", "content": SECRET}], 0
        for choice in ("required", "required", "auto"):
            reply = self.client.chat.completions.create(
                model="llama-3", messages=messages, tools=LOOK_UP, tool_choice=choice
            )
            tokens += reply.usage.total_tokens
            messages.append(said := reply.choices[0].message)
            for call in said.tool_calls or ():
                time.sleep(LONG_ENOUGH)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": SECRET})
        return tokens


@contextlib.contextmanager
def traffic_to(endpoint, folder_of):
    variables = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint}
    variables |= {"OTEL_BSP_SCHEDULE_DELAY": 100, "no_proxy": "127.0.0.1"}
    one_slot = {"max_concurrency": 1}
    with (
        fake_engine(folder_of("engine"), "--model", "llama-3", "--step", "5ms") as (url, _),
        sidecar_process(folder_of("sidecar"), url, variables, admission=one_slot) as sidecar,
        httpx.Client(base_url=url, trust_env=False) as engine,
        openai.DefaultHttpxClient(trust_env=False) as http,
    ):
        client = openai.OpenAI(
            base_url=f"{sidecar.url}/v1", api_key=SECRET, http_client=http, timeout=PATIENCE
        )
        yield Traffic(engine, sidecar, client)


@pytest.fixture
def phoenix(tmp_path):
    require(TOOLS / "phoenix/bin/phoenix", "make phoenix")
    [address] = free_addresses()
    settings = {"PHOENIX_PORT": address.split(":")[1], "PHOENIX_WORKING_DIR": tmp_path}
    url, command = f"http://{address}", [ROOT / "scripts/run-phoenix"]
    with (
        running(command, f"{url}/healthz", tmp_path, **settings) as process,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        sockets = psutil.Process(process.pid).net_connections()
        listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
        assert [f"{ip}:{port}" for ip, port in listening] == [address]
        yield client


def seconds(span):
    start, end = (datetime.fromisoformat(span[key]) for key in ("start_time", "end_time"))
    return (end - start).total_seconds()


def test_each_call_and_task_is_one_trace_that_says_what_happened(phoenix, tmp_path_factory):
    with traffic_to(phoenix.base_url.join("/v1/traces"), tmp_path_factory.mktemp) as traffic:
        tokens = [traffic.retried(), *traffic.queued(), 0, traffic.task()]

    def listed():
        answer = phoenix.post("/graphql", json={"query": LIST}).json()
        [project] = answer["data"]["projects"]["edges"]
        rows = [edge["node"] for edge in project["node"]["spans"]["edges"]]
        return len(rows) >= len(tokens) and rows

    # The stop sends the abandoned call's root, which is the last span of all.
    rows = {row["context"]["traceId"]: row for row in eventually(listed, "every root span")}
    response = phoenix.get("/v1/projects/default/spans", params={"limit": 1000})
    assert SECRET not in response.text
    spans = sorted(response.json()["data"], key=lambda span: span["start_time"])
    children = defaultdict(list)
    for span in spans:
        children[span["parent_id"]].append(span)

    def under(span):
        return children[span["context"]["span_id"]]

    def story(span):
        return [(each["name"], each["status_message"]) for each in under(span)]

    retried, _, queued, abandoned, task = roots = children[None]
    assert {span["context"]["trace_id"] for span in spans} == rows.keys()
    in_order = [rows[root["context"]["trace_id"]] for root in roots]
    assert [row["cumulativeTokenCountTotal"] for row in in_order] == tokens
    assert [(row["name"], row["spanKind"], row["statusMessage"]) for row in in_order] == [
        (f"{CHAT} (retried)", "chain", ""),
        (CHAT, "llm", ""),
        (CHAT, "llm", ""),
        (f"{CHAT} (failed)", "chain", "abandoned: queued"),
        ("invoke_agent", "agent", ""),
    ]
    failed, answered = (CHAT, "upstream_error: error_status (HTTP 500)"), (CHAT, "")
    with_retry = [failed, ("retry_wait", ""), answered]
    assert story(retried) == with_retry
    assert story(task) == [*with_retry, *[("between_calls", ""), answered] * 2]
    waited = {span["name"]: seconds(span) for span in under(queued)}
    assert waited["queue"] > seconds(abandoned) > 0
    assert [*waited][-1] == "generation"
    assert story(*under(abandoned))[-1] == ("queue", "")
    assert story(under(task)[-1])[-1] == ("engine", "")
    assert {span["span_kind"] for span in spans} == {"LLM", "CHAIN", "AGENT"}
    calls = [span["attributes"] for span in spans if span["span_kind"] == "LLM"]
    assert [call["llm.model_name"] for call in calls] == ["llama-3"] * 9
