"""The example makes one incident one page, in a real Alertmanager."""

import re

import pytest

from tests.alerts.rules import ALERTS, FOLDER, VERSIONS, load, program, run
from tests.alerts.servers import alertmanager
from tests.e2e.processes import eventually

EXAMPLE = FOLDER / "alertmanager.yml"
OVERLOAD_TICKETS = """LLMBacklogGrowing LLMRequestsAbandoned LLMRequestsShed LLMRetryStorm
    LLMKVCachePressure LLMEnginePreempting LLMBudgetOverspent LLMStoppingRuleEngaged
    LLMRetryBudgetSpent LLMOverflowSustained"""
BURNS = "LLMBudgetBurningFast LLMBudgetBurningSteadily"

# Each is the alerts that reach a receiver, and those held back. Labels follow a name and a colon.
INCIDENTS = {
    "overload": (
        "LLMIncident LLMGPUThrottled LLMQueuePaused LLMReloadRefused",
        f"{BURNS} {OVERLOAD_TICKETS}",
    ),
    "dead engine": (
        "LLMIncident LLMUpstreamDown LLMGPUFault LLMEngineRestarting LLMOverflowFailing",
        f"LLMReplicaDown LLMProbeFailing LLMRetryStorm {BURNS}",
    ),
    "sidecar lost in an incident": ("LLMIncident LLMSidecarDown", f"LLMReplicaDown {BURNS}"),
    "target lost in an incident": ("LLMIncident LLMUpstreamDown LLMSidecarMissing", BURNS),
    "dead sidecar": ("LLMSidecarDown", f"LLMReplicaDown {BURNS}"),
    "errors": (
        "LLMBudgetBurningFast",
        "LLMBudgetBurningFast:objective=wait LLMBudgetBurningSteadily LLMBudgetOverspent",
    ),
    "steady misses": ("LLMBudgetBurningSteadily", "LLMBudgetOverspent"),
    "two classes": ("LLMBudgetBurningFast LLMBudgetBurningSteadily:class=batch,objective=wait", ""),
    "just after a page": (
        "LLMRecentlyPaged:window=1h LLMRecentlyPaged:window=6h",
        f"{BURNS} {OVERLOAD_TICKETS}",
    ),
    "a second incident at once": ("LLMRecentlyPaged:window=1h LLMIncident", BURNS),
    "new trouble ten minutes later": (
        "LLMRecentlyPaged:window=6h LLMBudgetBurningFast LLMRetryStorm",
        "LLMBudgetBurningSteadily:class=batch",
    ),
    "another namespace": (
        "LLMSidecarDown:namespace=other LLMIncident:namespace=other LLMBudgetBurningFast",
        "",
    ),
    "preemption": (
        "LLMEnginePreempting LLMKVCachePressure:instance=b LLMKVCachePressure:upstream=other",
        "LLMKVCachePressure:instance=a",
    ),
    "held classes": (
        "LLMStoppingRuleEngaged:class=batch LLMQueuePaused:class=long LLMRequestsShed:class=chat",
        "LLMRequestsShed:class=batch LLMRequestsAbandoned:class=long",
    ),
    "failing overflow": ("LLMOverflowFailing", "LLMOverflowSustained"),
}


def labels_of(word, job):
    name, _, extra = word.partition(":")
    rule = next(alert for alert in ALERTS if alert["alert"] == name)
    labels = {"alertname": name, "job": job, **rule["labels"]}
    if name.startswith("LLMBudget"):
        labels |= {"class": "chat", "objective": "on_time"}
    if "$labels.instance" in rule["annotations"]["summary"]:
        labels["instance"] = "a"
    return labels | dict(pair.split("=") for pair in extra.split(",") if pair)


@pytest.fixture(scope="module", params=VERSIONS)
def server(request, tmp_path_factory):
    with alertmanager(tmp_path_factory.mktemp("am"), load(EXAMPLE), request.param) as client:
        yield client


# The incidents share a server, which shows too that one service's holds nothing back in another.
@pytest.mark.parametrize("incident", INCIDENTS)
def test_only_the_first_news_gets_through(server, incident):
    told, held = (words.split() for words in INCIDENTS[incident])
    alerts = [
        {"labels": labels_of(word, incident), "annotations": {"word": word}} for word in told + held
    ]
    server.post("/api/v2/alerts", json=alerts).raise_for_status()

    def in_state(state):
        listed = server.get("/api/v2/alerts", params={"filter": f'job="{incident}"'}).json()
        return {a["annotations"]["word"] for a in listed if a["status"]["state"] == state}

    eventually(lambda: in_state("suppressed") >= set(held), f"{held} to be held back")
    assert in_state("active") == set(told)


@pytest.mark.parametrize(
    ("severity", "receiver"), [("critical", "page"), ("warning", "ticket"), ("info", "nobody")]
)
def test_a_severity_goes_to_its_receiver(severity, receiver):
    command = program("amtool"), "config", "routes", "test", f"--config.file={EXAMPLE}"
    assert run(*command, f"severity={severity}").strip() == receiver


def test_it_names_only_alerts_that_exist():
    named = set(re.findall(r"LLM\w+\b(?!\.\+)", EXAMPLE.read_text()))
    assert named <= {alert["alert"] for alert in ALERTS}
