"""The rules pass their tests on both major versions, and none is left without one."""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from sidecar.config.values import Delay
from sidecar.incidents.incident import IncidentCause
from sidecar.record import Objective, Outcome, Phase, Verdict
from sidecar.telemetry.catalogue import CATALOGUE
from tests.alerts import day
from tests.alerts.rules import (
    ALERTS,
    FOLDER,
    RULE_FILES,
    RULES,
    TEST_FILES,
    VERSIONS,
    group_names,
    load,
    program,
    run,
)
from tests.programs import ROOT

each_alert = pytest.mark.parametrize("alert", ALERTS, ids=lambda alert: alert["alert"])
SELECTOR = re.compile(r"\b(llm_sidecar_\w+)(?:\{([^}]*)\})?")
MATCHER = re.compile(r"""(\w+)(?:=~|!~|!=|=)["']([^"']*)""")
VOCABULARIES = {"objective": Objective, "outcome": Outcome, "phase": Phase, "verdict": Verdict}


@pytest.fixture(scope="module")
def test_documents():
    return [load(file) for file in TEST_FILES if file not in (day.CLOSE_UP, day.WHOLE)]


@pytest.fixture(scope="module")
def runbook():
    return (ROOT / "docs/reference/alerts.md").read_text()


@pytest.mark.parametrize("version", VERSIONS)
def test_promtool_accepts_the_rules(version):
    run(program("promtool", version), "check", "rules", "--lint-fatal", *RULE_FILES)


@pytest.mark.parametrize("file", TEST_FILES, ids=lambda file: file.name)
def test_promtool_passes_on_both_versions(file):
    programs = [program("promtool", version) for version in VERSIONS]
    with ThreadPoolExecutor() as pool:
        for output in pool.map(lambda promtool: run(promtool, "test", "rules", file), programs):
            assert "SUCCESS" in output


# Otherwise promtool takes them in a random order, and an alert that reads another group's series
# fires a step late on some runs.
@pytest.mark.parametrize("file", TEST_FILES, ids=lambda file: file.name)
def test_several_groups_are_evaluated_in_a_set_order(file):
    document = load(file)
    groups = group_names(file.with_name(name) for name in document["rule_files"])
    assert len(groups) == 1 or sorted(document.get("group_eval_order", [])) == sorted(groups)


def test_the_day_is_what_the_sidecar_reports_today():
    stale = [path.name for path, text in day.files().items() if path.read_text() != text]
    assert not stale, "run: make generate"


@each_alert
def test_it_is_shown_silent_and_then_firing(alert, test_documents):
    def fires(check):
        expected = check.get("exp_alerts", [])
        return any(alert["labels"].items() <= e["exp_labels"].items() for e in expected)

    def shown(case, step):
        checks = [c for c in case.get("alert_rule_test", []) if c["alertname"] == alert["alert"]]
        timed = [(Delay.parse(check["eval_time"]), fires(check)) for check in checks]
        # Two steps, because Prometheus 2 and 3 differ by one at the edge of a window.
        return any(
            not fired and fires_next and later - at <= 2 * step
            for (at, fired), (later, fires_next) in pairwise(sorted(timed))
        )

    assert any(
        shown(case, Delay.parse(document["evaluation_interval"]))
        for document in test_documents
        for case in document["tests"]
    )


@each_alert
def test_it_has_a_severity_a_summary_and_a_runbook_section(alert, runbook):
    name, severity = alert["alert"], alert["labels"]["severity"]
    assert severity in ("critical", "warning", "info")
    assert re.search(r"\$labels\.(job|instance)", alert["annotations"]["summary"])
    link = alert["annotations"]["runbook"]
    # Its link depends on the cause, and incidents.test.yml checks it.
    assert name == "LLMIncident" or link == f"docs/reference/alerts.md#{name.lower()}"
    [section] = re.findall(rf"^### {name}\n(.*?)(?=^#|\Z)", runbook, re.MULTILINE | re.DOTALL)
    assert section.strip().startswith(f"`{severity}`")
    assert severity == "info" or ("**Look**" in section and "**Then**" in section)


def test_the_runbook_has_no_section_without_an_alert(runbook):
    sections = re.findall(r"^### (LLM\w+)", runbook, re.MULTILINE)
    assert set(sections) == {alert["alert"] for alert in ALERTS}


@pytest.mark.parametrize("file", [*RULE_FILES, *TEST_FILES], ids=lambda file: file.name)
def test_every_metric_label_and_value_exists(file):
    labels_of = {
        metric.name + suffix: {"job", "namespace", "instance", *metric.labels}
        for metric in CATALOGUE
        for suffix in (("_sum", "_count") if metric.kind == "histogram" else ("",))
    }
    for name, matchers in SELECTOR.findall(file.read_text()):
        assert name in labels_of
        for label, values in MATCHER.findall(matchers):
            assert label in labels_of[name], name
            if label in VOCABULARIES:
                assert set(values.split("|")) <= set(VOCABULARIES[label]), name
    for values in re.findall(r'incident\w+\{[^}]*cause=~?"([^"]*)', file.read_text()):
        assert set(values.split("|")) <= set(IncidentCause)


def test_every_recorded_series_that_is_read_is_recorded(runbook):
    text = runbook + "".join(file.read_text() for file in [*RULE_FILES, *TEST_FILES])
    recorded = {rule["record"] for rule in RULES if "record" in rule}
    assert set(re.findall(r"llm_sidecar:[\w:]*\w", text)) == recorded


def test_only_an_incident_a_burning_budget_or_a_lost_service_pages():
    assert {alert["alert"] for alert in ALERTS if alert["labels"]["severity"] == "critical"} == {
        "LLMIncident",
        "LLMBudgetBurningFast",
        "LLMBudgetBurningSteadily",
        "LLMSidecarDown",
    }


def test_the_delays_between_a_failure_and_its_page_are_under_a_minute():
    opening, scrape = 25, 15
    [group] = load(FOLDER / "incidents.rules.yml")["groups"]
    [route] = [r for r in load(FOLDER / "alertmanager.yml")["route"]["routes"] if "group_by" in r]
    grouping = max(Delay.parse(route[key]) for key in ("group_wait", "group_interval"))
    assert opening + scrape + Delay.parse(group["interval"]) + grouping < 60
