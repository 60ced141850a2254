"""The page of fixed limits gives the bounds that the code has. Settings have a generated page."""

from sidecar import logs
from sidecar.admin import server
from sidecar.config import parse_config
from sidecar.planning.replay.schedule import MAX_CALLS
from sidecar.planning.traces.options import MAX_REQUESTS
from sidecar.probes.health import MAX_LISTED_MODELS
from sidecar.probes.metrics_page import MAX_PAGE_BYTES, MAX_SERIES
from sidecar.proxy import relay, upstream
from sidecar.stream.budget import FREE_BYTES
from sidecar.stream.condensing import WHOLE_BYTES
from tests.programs import ROOT


def test_the_page_gives_the_real_bounds():
    page = " ".join((ROOT / "docs/reference/limits.md").read_text().split())
    phrases = [
        f"The admin port has {server._BUDGET_BYTES >> 20} MiB",
        f"| {WHOLE_BYTES >> 20} MiB in an event or whole response, or {FREE_BYTES >> 10} KiB",
        f"| {upstream._MAX_HEAD_BYTES >> 20} MiB in an upstream's response head",
        f"| {relay._MAX_WITHHELD_BYTES >> 10} KiB in an upstream's error",
        f"| {MAX_LISTED_MODELS:,} models on an upstream",
        f"| {MAX_PAGE_BYTES >> 20} MiB or {MAX_SERIES:,} series",
        f"| {logs._MAX_WAITING_LINES:,} unwritten log lines",
        f" {MAX_REQUESTS:,} requests in a workload, or {MAX_CALLS:,} calls",
    ]
    assert [phrase for phrase in phrases if phrase not in page] == []


def test_the_budget_has_room_for_a_full_queue_and_the_largest_requests():
    assert str(parse_config({}).buffer_budget) == "512MiB"
    raised = {"admission": {"max_queue_bytes": "1GiB"}, "limits": {"max_request_bytes": "256MiB"}}
    assert str(parse_config(raised).buffer_budget) == "2GiB"
