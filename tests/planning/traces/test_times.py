import io
import json
from datetime import UTC, datetime

import polars as pl
import pytest

MOMENT = datetime(2026, 3, 16, 18, 7, 3, tzinfo=UTC).timestamp()


def table(*times, name="time"):
    return f"{name}\tinput_tokens\toutput_tokens\n" + "".join(f"{time}\t1\t1\n" for time in times)


def keyed(times, **more):
    rows = ({"timestamp": time, "input_length": 1, "output_length": 1, **more} for time in times)
    return "\n".join(map(json.dumps, rows))


SPELLINGS = {
    "2026-03-16 18:07:03.2500000": 0.25,
    "2026-03-16 18:07:03.250001+00:00": 0.250001,
    "2026-03-16 18:07:03+00:00": 0,
    "2026-03-16 18:07:03": 0,
    "2026-03-16 20:07:03+02:00": 0,
    "2026-03-16t18:07:03.5z": 0.5,
    "2026-03-16T13:07:03-0500": 0,
    "2026-03-16 18:07:03,250": 0.25,
    "2026-03-16 18:07:03 +0000 UTC": 0,
    "2026-03-16 06:07:03 PM": 0,
    "2026/3/16 18:07": -3,
    "16.03.2026 18:07:03": 0,
    "16/03/26 18.07.03": 0,
    "16/Mar/2026:19:07:03 +0100": 0,
    "16-mar-26 18:07:03": 0,
    "March 16th, 2026 at 6:07:03\u202fp.m.": 0,
    "Mar 16, 2026 @ 18:07:03.250": 0.25,
    "Mon, 16 Mar 2026 18:07:03 GMT": 0,
    "Mon Mar 16 18:07:03 UTC 2026": 0,
    "20260316180703": 0,
    "20260316T180703Z": 0,
}


@pytest.mark.parametrize(("spelling", "later"), SPELLINGS.items())
def test_a_spelling_of_a_date(load, spelling, later):
    assert load(table(spelling)).start == pytest.approx(MOMENT + later, abs=3e-7, rel=0)


@pytest.mark.parametrize("first", [0, 1, 2, 3, 11])
def test_spellings_can_be_mixed(load, first):
    spellings = list(SPELLINGS)
    trace = load(table(*spellings[first:], *spellings[:first]))
    assert (trace.requests["at"] - 3).to_list() == pytest.approx(sorted(SPELLINGS.values()))


@pytest.mark.parametrize("scale", [1, 10**3, 10**6, 10**9])
def test_unix_times_show_their_unit(load, scale):
    trace = load(table(int(MOMENT) * scale, int(MOMENT + 2) * scale))
    assert (trace.start, trace.duration) == (MOMENT, 2)


def test_an_ambiguous_date_names_its_flag(load, refusal):
    content = table("01/01/2026 10:00", "01/02/2026 10:00")
    assert "row 3, column 'time': '01/02/2026 10:00' is ambiguous" in refusal(content)
    assert "--date-format dmy or mdy" in refusal(content)
    assert load(content, date_format="DMY").duration == 31 * 86_400
    assert load(content, date_format="mdy").duration == 86_400
    assert "ymd" in refusal(table("26-03-16 10:00"))


@pytest.mark.parametrize("mark", "/.")
def test_days_are_not_taken_for_years(load, refusal, mark):
    year_first = table(*(f"26{mark}03{mark}{day} 18:07:03" for day in (16, 17)))
    assert "--date-format dmy or ymd" in refusal(year_first)
    trace = load(year_first, date_format="ymd")
    assert (trace.start, trace.duration) == (MOMENT, 86_400)
    trace = load(table(*(f"{day}{mark}03{mark}26 18:07:03" for day in (16, 17))))
    assert (trace.start, trace.duration) == (MOMENT, 86_400)


def test_any_row_may_settle_the_order(load, refusal):
    early = ["03/02/2026 6:07:03 PM"] * 40
    assert load(table(*early, "03/16/2026 6:07:03 PM")).start == MOMENT - 14 * 86_400
    assert "row 43" in refusal(table("16/03/2026 10:00", *early, "03/16/2026 10:00"))


def test_a_pattern_and_a_date_in_its_own_column(load):
    assert load(table("18h07m03 16|03|2026"), date_format="%Hh%Mm%S %d|%m|%Y").start == MOMENT
    assert load("Date,Time,input_tokens\n16/03/2026,18:07:03,1\n").start == MOMENT
    assert load("date,timestamp,input_tokens\n2026-03-16,2026-03-16 18:07:03,1\n").start == MOMENT


def test_a_zone_applies_only_where_none_is_written(load):
    content = table("2026-03-16 19:07:03", "2026-03-16T18:07:04Z", "2026-03-16 18:07:05+00:00")
    trace = load(content, timezone="europe/paris")
    assert (trace.start, trace.duration, trace.timezone) == (MOMENT, 2, "Europe/Paris")
    assert not trace.notes
    assert "read as UTC" in load(content).notes[0]


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (["2026-10-25 02:30:00"], {"timezone": "Europe/Paris"}, "clocks repeat or skip"),
        (["2026-03-16 18:07:03 CST"], {}, "pass --timezone"),
        (["2026-03-16"], {}, "has no time of day"),
        (["18:07:03"], {}, "has no date"),
        (["2026-02-30 10:00:00"], {}, "row 2, column 'time': '2026-02-30 10:00:00' is not a date"),
        (["x"], {"date_format": "%Y-%m-%d %H:%M"}, "does not fit --date-format"),
        (["x"], {"date_format": "%H"}, "--date-format"),
        (["x"], {"date_format": "%Q"}, "--date-format"),
        (["x"], {"date_format": "dd/mm/yyyy"}, "is not dmy, mdy, ymd"),
        ([1], {"timezone": "Europe/Pari"}, "did you mean 'europe/paris'?"),
        ([1], {"time_unit": "weeks"}, "choose from s, ms"),
        ([0, 4000], {}, "lasts 4,000 s if these are seconds, and 4 s if milliseconds"),
        ([0, 1_700_000_000], {}, "no span of dates"),
        ([5, 1_700_000_000_000], {}, "no span of dates"),
        ([1_700_000_000, 1_700_000_000_000], {}, "no span of dates"),
        ([46097.5, 46097.75], {}, "or excel"),
    ],
)
def test_a_time_that_cannot_be_read(refusal, times, options, message):
    assert message in refusal(table(*times), **options)


def test_the_unit_comes_from_the_flag_then_the_name(load):
    assert load(table(0, 4000), time_unit="ms").duration == 4
    assert load(table(0, 4000, name="startMillis")).duration == 4
    assert load(table(0, 4000, name="time_ms"), time_unit="s").duration == 4000
    assert load(table(46097.75), time_unit="excel").start == MOMENT - 423


def test_mooncake_counts_milliseconds_and_guidellm_seconds(load, refusal):
    assert load(keyed([0, 0, 3000, 5999], hash_ids=[0])).duration == 5.999
    assert load(keyed([0, 0.5, 2.25], hash_ids=[0])).duration == 2.25
    assert load(keyed([0.0, 1.0, 2.0])).duration == 2
    assert "--time-unit s or ms" in refusal(keyed([0, 1, 2], hash_ids=[0]))
    assert "--time-unit s or ms" in refusal(keyed([0, 3000]))


def test_a_grid_is_noted_but_a_timer_is_not_one(load):
    trace = load(keyed([3000 * (n // 2) - n // 2 % 2 for n in range(30)], hash_ids=[0]))
    assert trace.grid_s == 3
    assert any("3 s grid" in note for note in trace.notes)
    assert load(table(*(f"2026-03-16 18:{n // 2:02}" for n in range(30)))).grid_s == 60
    assert load(table(*(10 * (n // 2) for n in range(30))), time_unit="s").grid_s is None


def test_since_and_until(load, refusal):
    content = table(*(int(MOMENT) + 60 * n for n in range(5)))
    trace = load(content, since="2026-03-16T18:08:03Z", until="+3m")
    assert (trace.start, trace.requests["at"].to_list()) == (MOMENT + 60, [0, 60])
    assert load(content, until="2026-03-16 19:08", timezone="Europe/Paris").duration == 0
    assert "begins at 2026-03-16T18:07:03" in refusal(content, since="+1h")
    assert "is not before" in refusal(content, since="+2m", until="+1m")
    assert "is not a time" in refusal(content, since="2026")
    assert "has no dates" in refusal(table(0.5, 1), since="2h")


def test_a_duration_is_not_taken_for_the_time(load, refusal):
    row = "2026-03-16 18:07:03,0.5,900,7\n"
    trace = load("timestamp,request_time,request_length,prompt_tokens\n" + row)
    assert (trace.start, trace.requests["input_tokens"][0]) == (MOMENT, 7)
    assert "choose with --column time=NAME" in refusal("date,time,isl,osl\n" + row)
    assert load("date,time,isl,osl\n" + row, columns={"time": "date"}).start == MOMENT


@pytest.mark.parametrize("mark", ".,")
def test_unix_times_that_a_spreadsheet_rounded_are_refused(load, refusal, mark):
    rounded = table(f"1{mark}77365E+12", f"1{mark}77366E+12")
    assert f"row 2, column 'time': '1{mark}77365E+12' has lost its last digits" in refusal(rounded)
    assert load(table(f"1{mark}77365E+12", f"1{mark}773650002E+12")).duration == 2


@pytest.mark.parametrize("write", ["write_csv", "write_ndjson", "write_parquet"])
def test_a_duration_is_not_taken_for_the_time_beside_dates_under_an_unusual_name(
    load, refusal, write
):
    logged = [datetime.fromtimestamp(MOMENT + 60 * n, UTC) for n in range(2)]
    saved = io.BytesIO()
    getattr(pl.DataFrame({"logged": logged, "time": [2.5, 0.5], "isl": 1}), write)(saved)
    content = saved.getvalue()
    assert "'time' and 'logged' could each be the time" in refusal(content)
    assert load(content, columns={"time": "logged"}).duration == 60
    assert load(content, columns={"time": "time"}).duration == 2
