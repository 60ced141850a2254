"""What only journals give a report: incidents, a month's totals, and what retention has deleted."""

import json
import shutil
import time
from collections import Counter
from datetime import date
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
import pytest

from sidecar.incidents.observation import Observation
from sidecar.planning.month.calendar import parse_month
from sidecar.record import ServedBy
from tests.cli.test_report import as_json, page, run
from tests.fake_clock import WALL_AT_START
from tests.journal.feed import DETAIL, Stepped, at, ids_in, sql, written
from tests.planning.report.made import incident, served, unmeasured, unserved
from tests.programs import ROOT

# The fake clock starts at 2023-11-14T22:13:20Z.
NOVEMBER, DAY = ("--month", "2023-11"), 86400
FREEZE = incident(1000, 1100, late=14, classes={"interactive": 14}, teams={"a": 14})


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIDECAR_STATE_DIR", str(tmp_path))


def traffic(tag=""):
    """Team a misses 10 times in the freeze, and twice the next day."""
    records = [served(n, team="a") for n in range(188)]
    records += [served(n, 1100 - n, missed=["wait"], team="a") for n in range(1000, 1100, 10)]
    records += [served(DAY + n, 7, missed=["wait"], team="a") for n in (0, 500)]
    records += [served(DAY + n, class_name="batch", team="b") for n in range(100, 139)]
    records += [
        unserved(DAY + 200, "rejected", class_name="batch", team="b", verdicts={}),
        served(DAY + 201, 7, missed=["wait"], class_name="batch", team="b", root_id="r86600"),
        unmeasured(DAY + 300, class_name="batch", team="b"),
    ]
    replace = msgspec.structs.replace
    return [
        replace(each, id=tag + each.id, root_id=tag + each.root_id, served_by=ServedBy.LOCAL)
        for each in records
    ]


def journal(days_later=0.0, records=None, incidents=(FREEZE,), name="j.db", **retention):
    """Written by the real writer, whose retention keeps requests for a day."""
    stepped = Stepped(Path(), journal=name, retention={"max_age": "1d"} | retention)
    stepped.observed["classes"] = {"interactive": {"goal": 0.9}, "batch": {"goal": 0.95}}
    stepped.journal._note_environment()
    for each in traffic() if records is None else records:
        stepped.journal.request_ended(each, DETAIL)
    stepped.journal.judged(Observation(at=WALL_AT_START + 5, seconds=5), incidents)
    assert stepped.step()
    stepped.clock.advance(days_later * DAY)
    assert stepped.step()
    stepped.stop()
    return name


def counts(standing):
    return {name: standing["on_time"][name] for name in ("met", "missed", "unmeasured")}


def test_incidents_come_through_copies_periods_and_teams():
    journal()
    earlier = msgspec.structs.replace(FREEZE, ended_at=None, updated_at=at(1010), cause="unknown")
    journal(records=traffic()[:190], incidents=[earlier], name="old.db")
    (found,) = as_json("j.db", "old.db", "--html", "page.html")["incidents"]
    assert found == json.loads(msgspec.json.encode(FREEZE)) | {"misses": 10}
    assert "<h2>Incidents</h2>" in page()

    def misses(*flags):
        return [each["misses"] for each in as_json("j.db", *flags)["incidents"]]

    assert misses("--since", at(1050)) == misses("--since", "+1050s") == [5]
    assert misses("--since", at(2000)) == misses("--since", "+1h") == []
    assert misses("--until", at(900)) == []
    assert (misses("--team", "a"), misses("--team", "b")) == ([10], [0])
    printed = run("j.db").stdout
    assert FREEZE.action in printed
    assert "Misses outside incidents: 3." in printed


def test_an_incident_after_the_period_explains_a_request_that_was_still_waiting():
    journal(records=[served(0), served(990, 100, missed=["wait"])])
    assert as_json("j.db", "--until", at(995))["diagnosis"]["dominant"] == "engine_stalled"


def test_a_month_counts_what_the_ordinary_report_does():
    month, report = as_json(journal(), *NOVEMBER), as_json("j.db")
    assert month["overall"]["on_time"] == report["service"]["overall"]["on_time"]
    for name, service in report["service"]["classes"].items():
        for field in ("requests", "on_time", "goal"):
            assert month["classes"][name][field] == service[field]
    for name in ("a", "b"):
        team = month["teams"][name]
        assert (counts(team) | {"requests": team["requests"]}).items() <= report["teams"][
            name
        ].items()
    assert [each["misses"] for each in month["incidents"]] == [10]


def test_the_budget_and_what_spent_it():
    month = as_json(journal(), *NOVEMBER, "--html", "page.html")
    assert month["classes"]["interactive"]["error_budget"] == pytest.approx(
        {"allowed": 20, "spent": 12, "left_share": 0.4}
    )
    batch = month["classes"]["batch"]
    assert batch["error_budget"] == pytest.approx({"allowed": 2, "spent": 1, "left_share": 0.5})
    assert batch["on_time"]["share"] == 39 / 41
    (freeze,) = month["incidents"]
    assert freeze["share_of_budget"] == {"interactive": 0.5}
    assert (freeze["share_of_misses"], freeze["estimated"]) == (10 / 13, False)
    assert month["misses_outside_incidents"] == 3
    missed = {day: each["on_time"]["missed"] for day, each in month["days"].items()}
    assert missed == {"2023-11-14": 10, "2023-11-15": 3}
    assert "interactive has 40% of its error budget left" in page()
    assert "engine_stalled" in page().partition("<h2>By day</h2>")[2].partition("</section>")[0]


@pytest.mark.parametrize(("days_later", "left"), [(1 + 1045 / DAY, 49), (5, 0)])
def test_a_month_is_the_same_after_retention(days_later, left):
    whole, trimmed = (
        as_json(journal(name="whole.db"), *NOVEMBER),
        as_json(journal(days_later), *NOVEMBER),
    )
    assert len(ids_in(Path("j.db"))) == left
    for part in ("overall", "classes", "teams", "days", "misses_outside_incidents"):
        assert trimmed[part] == whole[part]
    # The incident counted 14 attempts, and its hour had 10 misses.
    assert [(each["misses"], each["estimated"]) for each in trimmed["incidents"]] == [(10, True)]
    assert "≈ 10" in run("j.db", *NOVEMBER).stdout


def test_an_estimate_takes_no_more_than_the_incident_counted_nor_any_miss_twice():
    incidents = [
        incident(1000, 1030, late=7, classes={"interactive": 7}, teams={"a": 7}),
        incident(1060, 1100, late=6, classes={"interactive": 6}, teams={"a": 6}),
    ]
    month = as_json(journal(5, incidents=incidents), *NOVEMBER)
    assert [each["misses"] for each in month["incidents"]] == [3, 7]
    month = as_json("j.db", *NOVEMBER, "--team", "b")
    assert ([each["misses"] for each in month["incidents"]], [*month["teams"]]) == ([0, 0], ["b"])
    assert (month["overall"]["requests"], month["misses_outside_incidents"]) == (42, 1)


def test_replicas_add_up_and_copies_do_not():
    one = counts(as_json(journal(), *NOVEMBER)["overall"])
    shutil.copy("j.db", "copy.db")
    journal(5, name="trimmed.db")
    written(Path("bare.db"), traffic()[:100])
    for same in ("j.db", "./j.db", "copy.db", "trimmed.db", "bare.db"):
        assert counts(as_json(same, "j.db", *NOVEMBER)["overall"]) == one
    journal(records=traffic("other"), name="other.db")
    assert counts(as_json("j.db", "other.db", *NOVEMBER)["overall"]) == Counter(one) + Counter(one)


def test_a_month_of_a_format_1_journal():
    file = str(ROOT / "tests/planning/calibrate/llama-server.db")
    assert Path(file).read_bytes()[60:64] == b"\0\0\0\1", "SQLite keeps the format here"
    report = as_json(file)
    month = as_json(file, "--month", report["start"][:7])
    assert month["overall"]["on_time"] == report["service"]["overall"]["on_time"]
    assert month["overall"]["requests"] > 0
    assert report["resources"]["journal"]["bytes_per_request"] > 0


def test_a_damaged_row_costs_a_month_only_itself():
    sql(journal(), "UPDATE requests SET body = '{' WHERE id = 'r5'")
    month = as_json("j.db", *NOVEMBER)
    assert month["overall"]["requests"] == 241
    assert "could not be read" in " ".join(month["notes"])


def test_a_month_is_that_of_the_zone():
    # 2023-11-30 at 18:13, 19:13 and 23:13 UTC.
    journal(records=[served(16 * DAY + hours * 3600) for hours in (-4, -3, 1)])

    def december(zone):
        return as_json("j.db", "--month", "dec 2023", "--timezone", zone)

    zones = ("UTC", "europe/paris", "Asia/Kolkata")
    assert [december(zone)["overall"]["requests"] for zone in zones] == [0, 1, 2]
    assert ["UTC hours" in str(december(zone)["notes"]) for zone in zones] == [False, False, True]


@pytest.mark.parametrize(
    "text", ["2026-12", "2026/12", "12/2026", "Dec 2026", " december  2026", "last", "Last month"]
)
def test_ways_to_write_a_month(text):
    new_year_in_tokyo, zone = 1798729200, ZoneInfo("Asia/Tokyo")
    assert parse_month(text, new_year_in_tokyo, zone).start.date() == date(2026, 12, 1)
    assert parse_month("this", new_year_in_tokyo - 1, zone).start.date() == date(2026, 12, 1)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        *(
            (f"j.db --month={text}", "is not a month")
            for text in ("2026-13", "12", "", "2026-12-01")
        ),
        ("j.db --month 2023-11 --since 2d", "cannot be used with --since"),
        ("j.db --month 2023-11 --until 2d", "cannot be used with --until"),
        ("j.db --month 2023-11 --against j.db", "cannot be used with --against"),
        ("j.db t.csv --month 2023-11", "t.csv is not one"),
        ("absent.db --month 2023-11", "absent.db: No such file"),
        ("j.db --month 2023-11 --team c", "the teams are a, b"),
        ("j.db --month 2023-11 --timezone Mars", "--timezone"),
        ("--month 2023-11", "there is no journal at"),
    ],
)
def test_bad_input_is_named(arguments, reason):
    journal()
    Path("t.csv").write_text("time\n1\n")
    result = run(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert reason in result.stderr


def test_with_no_file_it_reads_the_sidecars_own_journals():
    Path("journals").mkdir()
    written(Path("journals/journal.db"), [served(0)])
    written(Path("journals/journal-2.db"), [served(1)])
    assert as_json()["arrivals"]["count"] == as_json(*NOVEMBER)["overall"]["requests"] == 2


def test_a_report_says_what_retention_has_deleted_of_its_period():
    journal(1.5)
    (note,) = as_json("j.db")["missing"]
    assert "deleted 198 requests of this period from j.db" in note
    assert "before 2023-11-14 23:00:00 UTC. `sidecar report --month 2023-11`" in note
    assert "up to 198" in as_json("j.db", "--since", at(500))["missing"][0]
    assert as_json("j.db", "--since", at(7200))["missing"] == []
    assert "begins before the journal does" in as_json("j.db", "--since", at(-DAY))["missing"][1]
    assert note in run("j.db").stdout
    baseline = as_json("j.db", "--since", at(DAY + 100), "--against", f"..{at(DAY + 100)}")
    assert baseline["missing"] == [f"In the baseline: {note}"]


@pytest.mark.parametrize(
    ("days_later", "flags", "reason"),
    [
        (5, [], "deleted 242 requests"),
        (1.5, ["--until", at(7200)], "deleted 198 requests"),
        (0, ["--since", at(-DAY), "--until", at(-60)], "begins before the journal does"),
    ],
)
def test_a_period_that_is_all_gone_is_not_one_with_no_arrivals(days_later, flags, reason):
    result = run(journal(days_later), *flags)
    assert result.exit_code == 2
    assert reason in result.stderr
    assert "no request arrived" not in result.stderr


def test_a_month_says_what_it_lacks(monkeypatch):
    def missing(days_later):
        monkeypatch.setattr(time, "time", lambda: WALL_AT_START + days_later * DAY)
        return " ".join(as_json("j.db", *NOVEMBER)["missing"])

    journal(records=[served(-20 * DAY), served(0)])
    assert "November 2023 is not over" in missing(2)
    assert missing(30) == ""
    Path("j.db").unlink()
    journal(401, records=[served(0), served(400.5 * DAY)])
    assert "deleted after 400 days, as `retention.max_totals_age` says" in missing(401)
    assert run("j.db", *NOVEMBER).stdout.startswith("Nothing is recorded of any request")


@pytest.fixture
def in_new_york(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("in_new_york")
@pytest.mark.parametrize(
    ("flags", "first"),
    [
        (["14:20"], "15T20"),
        (["14:20", "--timezone", "Europe/Paris"], "15T14"),
        (["yesterday 23:00"], "15T04"),
        (["yesterday 23:00", "--timezone", "UTC"], "14T23"),
        (["2023-11-15"], "15T00"),
    ],
)
def test_a_time_of_day_is_on_the_machines_clock_and_a_date_in_utc(flags, first, monkeypatch):
    written(Path("j.db"), [served(hour * 3600) for hour in range(24)])
    monkeypatch.setattr(time, "time", lambda: WALL_AT_START + DAY)
    assert as_json("j.db", "--since", *flags)["start"] == f"2023-11-{first}:13:20.000000Z"
