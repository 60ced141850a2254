"""A share on time never stands alone when most requests were client errors."""

import pytest

from tests.cli import test_report_journals
from tests.cli.test_report import as_json, page, run
from tests.cli.test_report_journals import NOVEMBER, journal
from tests.planning.report.made import served, unserved

in_a_folder = test_report_journals.in_a_folder
SAID = "66.7% of requests were client errors, most often 404 bad_request"


def traffic(good, *statuses):
    errors = [
        unserved(100 + n, "client_error", cause="bad_request", status=status, verdicts={})
        for n, status in enumerate(statuses)
    ]
    return [*map(served, range(good)), *errors]


@pytest.mark.parametrize(("days_later", "flags"), [(0, ()), (0, NOVEMBER), (5, NOVEMBER)])
def test_every_form_says_so(days_later, flags):
    name = journal(days_later, traffic(3, 401, 404, 404, 404, 404, 400), incidents=())
    found = as_json(name, *flags, "--html", "page.html")
    of_class = found.get("service", found)["classes"]["interactive"]
    assert of_class["on_time"]["share"] == 1
    expected = {"count": 6, "share": 6 / 9, "cause": "bad_request", "status": 404}
    assert of_class["mostly_client_errors"] == expected
    assert SAID in " ".join(run(name, *flags).stdout.split())
    assert SAID in page()
    assert 'warn">100% (66.7% client errors)' in page()


@pytest.mark.parametrize("flags", [(), NOVEMBER])
def test_half_is_not_most_and_all_needs_no_share_on_time(flags):
    half = journal(records=traffic(2, 404, 404), incidents=())
    assert "client errors" not in run(half, *flags).stdout
    output = run(journal(records=traffic(0, 404), incidents=(), name="all.db"), *flags).stdout
    assert "100% of requests were client errors" in " ".join(output.split())
