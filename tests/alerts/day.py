"""Writes alerts/day*.test.yml: 600 questions in a day, with a rush and then evenly spread.

Run it as `python -m tests.alerts.day`.
"""

import re
from itertools import groupby

import yaml

from tests.alerts.rules import FOLDER, RULE_FILES, group_names
from tests.alerts.simulation import SERVICE, Simulation

CLOSE_UP = FOLDER / "day-close-up.test.yml"
WHOLE = FOLDER / "day-whole.test.yml"
HEADER = """\
# Made by `make generate` from tests/alerts/day.py. Do not edit.
# The series are what the sidecar's own code reports, with default settings, for an engine with one
# slot that takes 7.5 s for each question.
"""
DAY = 86_400
# The longest scrape interval that the rules are meant for.
STEP = 30
# promtool takes minutes over a day of such steps. So the whole day is evaluated at a stride that
# falls on every phase of the even traffic in turn, and its first 75 minutes at every step.
STRIDE = 23 * STEP
# promtool loads no sample past its last evaluation.
WHOLE_END = (DAY // STRIDE + 1) * STRIDE
RUSH_AT = 1200
CLOSE_UP_END = 4500
# From the first breach, with scrapes twice as far apart as the minute's promise allows for.
PROMISE = 75
PAGING_FILES = [file for file in RULE_FILES if "severity: critical" in file.read_text()]
PAGES = 'ALERTS{severity="critical", alertstate="firing"}'
BEGAN = 'ALERTS_FOR_STATE{alertname="LLMIncident"}'


def rush_day():
    """120 in ten minutes, and 480 spread over the rest."""
    others = [(i + 0.5) * (DAY - 600) / 480 for i in range(480)]
    rush = [RUSH_AT + 5 * i for i in range(120)]
    return sorted([*rush, *(at if at < RUSH_AT else at + 600 for at in others)])


def even_day():
    return [72 + 144 * i for i in range(600)]


def input_series(simulation, end):
    """Those that a paging rule reads, and the outcomes. The other classes have no traffic."""
    read = set(re.findall(r"llm_sidecar_\w+", "".join(file.read_text() for file in PAGING_FILES)))
    # The page does not depend on its words, which would make this file stale with each change.
    read.remove("llm_sidecar_incident_info")
    read.add("llm_sidecar_outcomes_total")
    listed = []
    for (metric, names), values in simulation.series.items():
        labels = {"job": "llm", "instance": "a", **dict(zip(metric.labels, names, strict=True))}
        # It would make this file stale with each release.
        labels.pop("version", None)
        if metric.name in read and labels.get("class", "interactive") == "interactive":
            pairs = ", ".join(f'{label}="{name}"' for label, name in labels.items())
            kept = values[: end // STEP + 1]
            runs = [(f"{value:.6g}", len(list(same)) - 1) for value, same in groupby(kept)]
            text = " ".join(f"{value}x{more}" if more else value for value, more in runs)
            listed.append({"series": f"{metric.name}{{{pairs}}}", "values": text})
    return sorted(listed, key=lambda entry: entry["series"])


def expect(at, expr, value=None):
    samples = [] if value is None else [{"labels": "{}", "value": value}]
    return {"eval_time": f"{at}s", "expr": expr, "exp_samples": samples}


def never(at, expr):
    return expect(at, f"count(count_over_time(({expr})[{at}s:{STEP}s]))")


def firing(name):
    return f'ALERTS{{alertname="{name}", alertstate="firing"}}'


def one_page(simulation):
    before = int(simulation.first_breach) // STEP * STEP
    due = int(simulation.first_breach + PROMISE) // STEP * STEP
    incident = firing("LLMIncident")
    # As alertmanager.yml holds them back.
    unexplained = f"{PAGES} unless on (job) {incident}"
    unexplained += f" unless on (job, window) {firing('LLMRecentlyPaged')}"
    return [
        never(before, PAGES),
        expect(due, f"count({incident})", 1),
        expect(RUSH_AT + 1200, f"count({incident})"),
        # This series' value is when the alert began, so a second page would change it.
        expect(CLOSE_UP_END, f"sum(changes({BEGAN}[{CLOSE_UP_END}s]))", 0),
        never(CLOSE_UP_END, unexplained),
        expect(CLOSE_UP_END, f"count({PAGES})"),
    ]


def harmless_total():
    completed = 'sum(llm_sidecar_outcomes_total{outcome="completed"})'
    busy_percent = f"round(100 * {completed} * {SERVICE} / {DAY})"
    return [expect(WHOLE_END, completed, 600), expect(WHOLE_END, busy_percent, 5)]


def document(step, end, *cases):
    tests = [
        {
            "name": name,
            "interval": f"{STEP}s",
            "promql_expr_test": checks,
            "input_series": input_series(simulation, end),
        }
        for name, simulation, checks in cases
    ]
    whole = {
        "rule_files": [file.name for file in PAGING_FILES],
        "group_eval_order": group_names(PAGING_FILES),
        "evaluation_interval": f"{step}s",
        "tests": tests,
    }
    return HEADER + yaml.safe_dump(whole, sort_keys=False, width=100)


def files():
    rush = Simulation(rush_day(), stream=True, duration=WHOLE_END, scrape_interval=STEP)
    unseen = Simulation(rush_day(), stream=False, duration=CLOSE_UP_END, scrape_interval=STEP)
    even = Simulation(even_day(), stream=True, duration=WHOLE_END, scrape_interval=STEP)
    close_up = document(
        STEP,
        CLOSE_UP_END,
        (
            f"120 in ten minutes are one page, within {PROMISE} s of the breach at"
            f" {rush.first_breach:g} s",
            rush,
            one_page(rush),
        ),
        ("the same, when nothing streams", unseen, one_page(unseen)),
        ("one every 144 s raises nothing", even, [never(CLOSE_UP_END, "ALERTS")]),
    )
    whole = document(
        STRIDE,
        WHOLE_END,
        ("the day with the rush keeps the engine busy for only 5% of it", rush, harmless_total()),
        (
            "the even day has the same total, and no alert is even pending",
            even,
            [*harmless_total(), never(WHOLE_END, "ALERTS")],
        ),
    )
    return {CLOSE_UP: close_up, WHOLE: whole}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
