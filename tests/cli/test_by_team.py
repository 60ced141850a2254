"""Teams in `report`, `export` and `plan`."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.record import TeamTotals
from tests.journal.feed import record, task, written
from tests.journal.writer import Writer
from tests.planning.cost.test_observed import PRICES
from tests.planning.report.made import served, unserved
from tests.rig import has

PRICED = ("j.db", "--config", "prices.yaml")
STATED = ("two.csv", "--service-rate", "30/min")


def of(team, number, wait, work, caused=0.0, **changes):
    waits = {"own_wait_s": wait, "caused_wait_s": caused}
    return served(number, wait, 0, work, team=team, **waits | changes)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    """Rag works from 0 to 10 s. Chat waits from 2 to 8 s and works to 12 s, then meets a pause."""
    monkeypatch.chdir(tmp_path)
    overflow = {"served_by": "overflow", "charge": 0.5, "currency": "USD"}
    records = [
        of("rag", 0, wait=0, work=10, caused=6),
        of("chat", 2, wait=6, work=4, missed=["wait"]),
        unserved(13, "rejected", after=2, team="chat", own_wait_s=2, caused_wait_s=0),
        of("chat", 16, wait=0, work=3, **overflow),
        record(17, team="rag", outcome=None),
    ]
    written(Path("j.db"), records)
    Path("prices.yaml").write_text(json.dumps({"prices": PRICES}))
    rows = [f"{n * 10 + 0.5},chat,9,9\n" for n in range(60)]
    rows += [f"{n * 4},rag,9,9\n" for n in range(150)]
    Path("two.csv").write_text("time_s,Team,input_tokens,output_tokens\n" + "".join(rows))


def run(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False)


def printed(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


def as_json(*arguments):
    return json.loads(printed(*arguments, "--json"))


def test_each_team_s_part():
    teams = as_json("report", *PRICED)["teams"]
    assert list(teams) == ["rag", "chat", "nobody"]
    assert {tuple(each) for each in teams.values()} == {TeamTotals.__struct_fields__}
    # They share the replica from 8 to 10 s, at one dollar a second.
    has(teams["rag"], slot_s=10, wait_s=0, caused_wait_s=6, cost=9, on_time_share=1)
    has(teams["chat"], slot_s=4, wait_s=8, caused_wait_s=0, cost=3.5, met=1, missed=2)
    has(teams["chat"], requests=3, input_tokens=200, output_tokens=20, unmeasured=0)
    has(teams["nobody"], requests=0, wait_s=0, caused_wait_s=2)
    assert as_json("report", "j.db")["teams"]["rag"]["cost"] is None
    said = "Team rag caused 75% of the 8 s of waiting, and team chat waited most, for 8 s in all."
    assert said in printed("report", "j.db")


def test_waiting_outside_the_period_is_charged_to_no_one():
    records = [of("a", 0, 0, 9, caused=6), of("b", 1, 4, 9, caused=2), of("c", 5, 4, 1)]
    written(Path("edge.db"), records)
    teams = as_json("report", "edge.db", "--until", "+3s")["teams"]
    assert {n: t["caused_wait_s"] for n, t in teams.items()} == {"a": 3, "b": 1, "nobody": 0}


def test_a_chosen_team_keeps_its_figures():
    whole, chat = as_json("report", *PRICED), as_json("report", *PRICED, "--team", "chat")
    assert chat["teams"] == {"chat": whole["teams"]["chat"]}
    assert (chat["arrivals"]["count"], chat["service"]["overall"]["on_time"]["met"]) == (3, 1)
    assert (chat["who_waited"], chat["cost"]) == (whole["who_waited"], whole["cost"])
    text = printed("report", *PRICED, "--team", "chat", "--against", "j.db")
    assert "Cost, for all teams" in text
    assert "nobody " not in text.partition("Cost, for all teams")[0]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_an_export_gives_the_teams_of_its_journal(kind):
    printed("export", "j.db", "--output", f"e.{kind}")
    assert as_json("report", f"e.{kind}")["teams"] == as_json("report", "j.db")["teams"]


def test_a_table_shows_only_what_it_holds():
    chat = as_json("report", "two.csv")["teams"]["chat"]
    known = {name: value for name, value in chat.items() if value is not None}
    assert known == {"requests": 60, "input_tokens": 540, "output_tokens": 540}
    assert "Waited" not in printed("report", "two.csv")


def test_a_journal_without_teams_has_no_such_section():
    written(Path("old.db"), [served(30)])
    assert as_json("report", "old.db")["teams"] is None
    assert "Teams" not in printed("report", "old.db")
    assert "no request has a team" in run("report", "old.db", "--team", "rag").stderr
    both = as_json("report", "old.db", "j.db")
    assert both["teams"] == as_json("report", "j.db")["teams"]
    assert "1 of the requests have no team, and count for none." in both["notes"]


def test_a_task_that_stopped_at_a_tool_call_is_counted_apart():
    usual = {"team": "rag", "inferred": True, "class_name": "interactive"}
    ends = [{"final_s": n, "calls": n, "verdict": "met", "ended_by": "answer"} for n in (2, 4, 6)]
    ends += [{"calls": 1, "ended_by": "idle", "ended_s": 1}] * 10
    ends += [{"team": "chat", "calls": 2, "failed_calls": 1, "verdict": "missed"}]
    with Writer(Path("j.db"), hasher=None) as writer:
        for n, end in enumerate(ends):
            writer.task(task(id=f"t{n}", task=f"t{n}", **usual | end))
    found = as_json("report", "j.db")
    rag, chat = found["team_tasks"]["rag"], found["team_tasks"]["chat"]
    has(rag, count=3, unanswered=10, time_p95={"seconds": 6, "kind": "exact"})
    assert (rag["time_p50"]["seconds"], rag["calls"]["p50"], rag["calls"]["p95"]) == (4, 4, 6)
    assert (chat["unanswered"], chat["time_p50"]["kind"]) == (0, "never")
    assert found["service"]["overall"]["tasks"]["count"] == 4
    assert found["demand"]["calls_per_task"]["mean"] == 3.5


def test_export_by_team():
    def teams(*flags):
        lines = run("export", "j.db", *flags).stdout.splitlines()
        return [json.loads(line)["team"] for line in lines]

    assert teams("--team", "rag") == ["rag"] * 2
    assert len(teams("--team", "rag", "--team", "chat")) == 5
    assert printed("export", "j.db", "--team", "rag", "--until", "2001-01-01T00:00Z") == ""


def test_a_team_s_name_is_no_formula_in_a_spreadsheet():
    written(Path("odd.db"), [served(0, team="=1+1")])
    printed("export", "odd.db", "--team", "=1+1", "--output", "odd.csv")
    assert "'=1+1" in Path("odd.csv").read_text()
    assert list(as_json("report", "odd.csv")["teams"]) == ["=1+1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["report", "j.db", "--team", "rga"], "no team 'rga'; the teams are chat, rag"),
        (["export", "j.db", "--team", "rga"], "no team 'rga'; the teams are chat, rag"),
        (["export", "j.db", "--team", "rag", "--table", "events"], "only requests and tasks"),
        (["plan", *STATED, "--team", "rga"], "the teams are chat, rag"),
        (["plan", *STATED, "--team-demand", "rga=2"], "the teams are chat, rag"),
        (["plan", *STATED, "--team-demand", "2"], "as NAME=FACTOR"),
        (["plan", *STATED, "--team-demand", "rag=nan"], "must be from"),
        (["plan", *STATED, *["--team-demand", "rag=2"] * 2], "given twice"),
    ],
)
def test_bad_input(arguments, message):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in " ".join(result.stderr.split())


def test_a_team_that_doubles_makes_the_other_late():
    plan = as_json("plan", *STATED, "--team-demand", "rag=2")
    now, before = plan["prediction"]["teams"], plan["teams_before"]
    assert [(each["rag"]["calls"], each["chat"]["calls"]) for each in (before, now)] == [
        (150, 60),
        (300, 60),
    ]
    assert before["chat"]["on_time"]["value"] == 1
    assert now["chat"]["on_time"]["value"] < 0.2
    assert before["chat"]["wait_p95"]["value"] < 2 < 60 < now["chat"]["wait_p95"]["value"]
    assert "the change in a team's demand" in plan["validation"]["prediction"]["not_replayed"]
    assert "This assumes 2 times rag's demand" in printed("plan", *STATED, "--team-demand", "rag=2")


def test_a_plan_for_one_team():
    plan = as_json("plan", *STATED, "--team", "chat")
    assert (plan["prediction"]["calls"], list(plan["prediction"]["teams"])) == (60, ["chat"])


def test_two_teams_may_use_one_task_id():
    Path("t.csv").write_text("time_s,team,task\n0,a,job\n1,b,job\n2,a,job\n")
    assert as_json("report", "t.csv")["demand"]["calls_per_task"]["count"] == 2
    plan = as_json("plan", "t.csv", *STATED[1:], "--team-demand", "a=2")
    assert {n: t["calls"] for n, t in plan["prediction"]["teams"].items()} == {"a": 4, "b": 1}


def chat_s_wait(*flags, teams=None):
    named = {n: t | {"credential_sha256": [f"{ord(n[0]):064}"]} for n, t in (teams or {}).items()}
    Path("teams.yaml").write_text(json.dumps({"teams": named}))
    plan = as_json("plan", *STATED, "--team-demand", "rag=2", "--config", "teams.yaml", *flags)
    return plan["prediction"]["teams"]["chat"]["wait_p95"]["value"]


def test_a_limit_shields_the_quiet_team_unless_it_shares_with_the_unnamed():
    limit = ("--max-concurrency", "1")
    assert chat_s_wait(*limit) <= 4
    assert chat_s_wait(*limit, teams={"chat": {}}) <= 4
    assert chat_s_wait(*limit, teams={"someone-else": {}}) > 60


def test_a_cap_keeps_a_slot_free():
    limit = ("--max-concurrency", "4", "--slots", "4")
    assert chat_s_wait(*limit, teams={"rag": {"max_slots": 3}}) == 0 < chat_s_wait(*limit)
