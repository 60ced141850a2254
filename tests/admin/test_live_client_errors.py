"""The live page says when most of a class's requests were client errors."""

import pytest
from playwright.async_api import expect

from tests.e2e import test_live_page
from tests.e2e.test_live_page import panel

page = test_live_page.page


@pytest.mark.parametrize(
    ("statuses", "tone"), [((401, 404, 404, 404), "warn"), ((404,) * 2, "good")]
)
async def test_the_share_on_time_is_green_only_if_they_are_not_most(rig, page, statuses, tone):
    await rig.start()
    await rig.ready()
    for number, status in enumerate((200, 200, *statuses)):
        await rig.call(status=status, user=str(number))
    rig.clock.advance(5)
    await page.goto(rig.sidecar.admin_url)
    card = panel(page, "interactive")
    await expect(card.locator(".attainment b")).to_have_text("100%")
    await expect(card.locator(".attainment b")).to_have_class(tone)
    said = "66.7% of requests were client errors, most often 404 bad request"
    for each in card, panel(page, "Teams"):
        await expect(each.get_by_text(said)).to_have_count(int(tone == "warn"))
    await expect(page.locator(".banner.good")).to_have_count(int(tone == "good"))
