"""What was not measured is shown on the live page, and is never green."""

import re

import pytest
from playwright.async_api import expect

from sidecar.record import Objective, Verdict
from tests.e2e import test_live_page
from tests.e2e.test_live_page import panel

page = test_live_page.page


@pytest.mark.parametrize(
    ("met", "missed", "unmeasured", "text", "card"),
    [
        (200, 0, 0, r"100%\s*on time, 200 of 200", "good"),
        (199, 0, 1, r"99.5%\s*on time, 199 of 200 1 unmeasured", "quiet"),
        (3, 0, 7, r"30%\s*on time, 3 of 10 7 unmeasured", "warn"),
        (0, 0, 10, r"0%\s*on time, 0 of 10 10 unmeasured", "warn"),
        (1, 1, 198, r"0.5%\s*on time, 1 of 200 198 unmeasured", "bad"),
    ],
)
async def test_the_share_and_its_colour(rig, page, met, missed, unmeasured, text, card):
    await rig.start()
    await rig.ready()
    await rig.call(headers={"X-Sidecar-Class": "batch"})
    rig.clock.advance(5)
    counts = {Verdict.MET: met, Verdict.MISSED: missed, Verdict.UNMEASURED: unmeasured}
    for verdict, count in counts.items():
        for _ in range(count):
            rig.sidecar.observers.verdict("interactive", Objective.ON_TIME, verdict)
    await page.goto(rig.sidecar.admin_url)
    attainment = panel(page, "interactive").locator(".attainment")
    await expect(attainment).to_have_text(re.compile(text))
    await expect(attainment.locator("b")).to_have_class(card)


async def test_its_row_says_so_and_the_state_is_not_green(rig, page):
    await rig.start()
    await rig.ready()
    record = rig.sidecar.tracker.recent.get((await rig.call(20))["id"])
    record.verdicts = {Objective.ON_TIME: Verdict.UNMEASURED}
    rig.clock.advance(5)
    await page.goto(rig.sidecar.admin_url)
    await expect(page.locator(".banner.quiet")).to_contain_text("not known to be served in time")
    await expect(panel(page, "Recent requests").locator("td.result.warn")).to_have_text(
        "unmeasured"
    )
