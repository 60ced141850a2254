import polars as pl
import pytest

HEADER = "timestamp,requests,input_tokens,output_tokens"


def hourly(*rows, header=HEADER):
    return "\n".join([header, *(f"2026-03-02 {9 + n:02}:00,{row}" for n, row in enumerate(rows))])


@pytest.mark.parametrize(
    "name",
    ["num_model_requests", "Requests", "request_count", "No. of calls", "# API calls", "count"],
)
def test_totals_become_their_requests(load, name):
    header = HEADER.replace("requests", name)
    trace = load(hourly("500,500000,90000", "0,0,0", "40,8000,400", header=header))
    hour = ((pl.col("at") + trace.start) // 3600 % 24).alias("hour")
    hours = trace.requests.group_by(hour, "input_tokens", "output_tokens").len().sort("hour")
    assert hours.rows() == [(9, 1000, 180, 500), (11, 200, 10, 40)]
    assert trace.assumed
    assert trace.duration > 2.9 * 3600
    assert any("totals for periods of 3,600 s" in note for note in trace.notes)


def test_means_are_not_divided(load, refusal):
    rows = ("5,1000,200", "40,1010,190")
    assert "may hold means or sums" in refusal(hourly(*rows))
    trace = load(
        hourly(*rows, "1,999.6,7", header="hour,calls,avg_input_tokens,mean output tokens")
    )
    assert trace.requests["input_tokens"].to_list() == [1000] * 5 + [1010] * 40 + [1000]


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (hourly("40,8000,400"), "no regular period"),
        (hourly(",80,40", "4,80,40", "4,80,40"), "has no count"),
        (hourly("40000000,1,1", "1,1,1"), "10,000,000"),
        (hourly("5000000,900", "4000000,800", header="time,isl,osl"), "no column counts"),
        (hourly("500", "400", header="time,total_input_tokens"), "no column counts"),
        *(
            (hourly("50,800,40", "60,800,40", header=HEADER.replace("requests", name)), f"={name} ")
            for name in ("successful_requests", "rpm", "n")
        ),
        (hourly("900,80", "800,70", "700,60", header="time,isl,osl"), "no column counts"),
        ("date,requests\n2026-03-02,40\n2026-03-03,50", "no time of day"),
        ("start_time,requests\n1773619200,40\n1773705600,50", "hide the peak"),
        ("time_s,calls\n0,2\n0.7,1\n1.9,3", "no regular period"),
    ],
)
def test_totals_that_cannot_be_spread_are_refused_as_totals(refusal, content, why):
    assert why in (said := refusal(content))
    assert "the rows are totals" in said


def test_rows_of_one_request_each_are_not_totals(load):
    for trace in (
        load(hourly("1,10,5", "1,20,5")),
        load(hourly("7,10,5", "9,20,5"), columns={"requests": ""}),
        load(hourly("7,10,5", "9,20,5", header=HEADER.replace("requests", "request_id"))),
        load(hourly("hi,10,5", "bye,20,5", header=HEADER.replace("requests", "queries"))),
    ):
        assert (trace.requests["at"].to_list(), trace.assumed) == ([0, 3600], False)
