"""Finding and reading requests on the live page, in Chromium."""

import re

import pytest
from playwright.async_api import expect

from tests.admin.callers import key_of, named_teams
from tests.admin.traffic import fail_all, serve_well, written
from tests.e2e import test_live_page
from tests.e2e.test_live_page import LONG_NAME, NEXT_FRAMES, busy_morning, panel
from tests.wire import DONE, delta

page = test_live_page.page
# The text of each element that is too narrow for it, or that lies outside the window.
CUT_OFF = """() => [...document.querySelectorAll("#page *")]
  .filter((each) => each.textContent.trim() && each.clientWidth)
  .filter((each) => each.scrollWidth > each.clientWidth + 1
    || each.getBoundingClientRect().right > innerWidth)
  .map((each) => `${each.tagName}.${each.className}: ${each.textContent.slice(0, 40)}`)"""
# Counts the labels that a chart draws, and lists those that cross the edge of its canvas.
WATCH_LABELS = """
  Object.assign(window, { drawn: 0, clipped: [] });
  const { fillText } = CanvasRenderingContext2D.prototype;
  CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
    const { actualBoundingBoxLeft: left, actualBoundingBoxRight: right } = this.measureText(text);
    drawn++;
    if (x - left < 0 || x + right > this.canvas.width) clipped.push(text);
    fillText.call(this, text, x, y);
  };
"""


async def expect_listed(page, records):
    links = panel(page, "Requests").locator("td.id a")
    await expect(links.first).to_have_attribute("href", re.compile(records[0]["id"]))
    await expect(links).to_have_count(len(records))
    hrefs = await links.evaluate_all("all => all.map((link) => link.hash)")
    assert [href[-32:] for href in hrefs] == [record["id"] for record in records]


async def test_a_search_is_paged_and_has_an_address(rig, page):
    await rig.start(teams=named_teams("chat", "rag"), limits={"recent_requests": 5})
    await rig.ready()
    chat = [await rig.call(1, key_of("chat") | {"X-Request-Id": f"mine-{n}"}) for n in range(30)]
    failed = await rig.call(1, key_of("rag"), 500)
    batch = await rig.call(1, key_of("rag") | {"X-Sidecar-Class": "batch"})
    running, _ = await rig.open_stream()
    await written(rig)
    # Far from the sidecar's zone, in which it would read a time that names none.
    browser = await page.context.new_cdp_session(page)
    await browser.send("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Kolkata"})

    async def search(typed=(), chosen=()):
        await page.goto(f"{rig.sidecar.admin_url}/#view=requests")
        await expect_listed(page, [{"id": running.id}, batch, failed, *chat[:7:-1]])
        for label, text in dict(typed).items():
            await page.get_by_label(label, exact=True).fill(text)
        for label, value in dict(chosen).items():
            await page.get_by_label(label, exact=True).select_option(value)
        # What was typed must outlast a refresh of the page.
        await page.wait_for_event("response", lambda response: "live/state" in response.url)
        await page.get_by_role("button", name="Search").click()

    await search({"Team": "chat"})
    await expect_listed(page, chat[:4:-1])
    await page.get_by_role("link", name="Older").click()
    await expect_listed(page, chat[4::-1])
    await page.reload()
    await expect_listed(page, chat[4::-1])
    await expect(page.get_by_label("Team", exact=True)).to_have_value("chat")
    await expect(page.get_by_role("link", name="Older")).to_have_count(0)
    await page.get_by_role("link", name="Newest").click()
    await expect_listed(page, chat[:4:-1])

    await search({"Request id": " mine-3 "})
    await expect_listed(page, [chat[3]])
    await search(chosen={"Class": "batch"})
    await expect_listed(page, [batch])
    await search(chosen={"Outcome": "upstream_error"})
    await expect_listed(page, [failed])
    await search(chosen={"Outcome": "in_flight"})
    await expect_listed(page, [{"id": running.id}])
    await search({"From": "2023-11-15T03:43:22", "Until": "2023-11-15T03:43:25"})
    await expect_listed(page, chat[4:1:-1])
    await page.reload()
    await expect(page.get_by_label("From")).to_have_value("2023-11-15T03:43:22")


async def test_a_request_has_an_address_and_a_bad_address_says_why(rig, page):
    page.expected_errors = ("status of 400", "status of 404")
    await rig.start()
    await rig.ready()
    record = await rig.call(2)
    await page.goto(rig.sidecar.admin_url)
    await panel(page, "Recent requests").locator("td.id a").click()
    await expect(page).to_have_url(re.compile(f"#request={record['id']}$"))
    await page.reload()
    await expect(page.get_by_role("dialog")).to_contain_text("completed after 2 s")
    await page.keyboard.press("Escape")
    await expect(page).not_to_have_url(re.compile("request"))
    for address, why in (
        ("request=../x", "no such request"),
        ("incident=x", "no such incident"),
        ("at=soon", "is not a time"),
        ("view=requests&since=soon", "is not a time"),
    ):
        await page.goto(f"{rig.sidecar.admin_url}/#{address}")
        await expect(page.get_by_role("alert")).to_contain_text(why)


async def test_a_retry_of_a_late_request_is_late_everywhere(rig, page):
    await rig.start()
    await rig.ready()
    task = {"X-Sidecar-Task": "t"}
    client, _ = await rig.open_stream(task)
    rig.clock.advance(9)
    client.close()
    first = await rig.record()
    retry = await rig.call(0, task | {"X-Sidecar-Retry-Of": first["id"]})
    assert "missed" not in retry["verdicts"].values()

    await page.goto(rig.sidecar.admin_url)
    await expect(panel(page, "Retries").locator("td.result")).to_have_text(["abandoned", "late"])
    newest = panel(page, "Recent requests").locator("tbody tr", has_text="try 2")
    await expect(newest.locator("td.result")).to_have_text("late")
    await expect(newest.locator("td.number.bad")).to_have_count(1)
    await page.goto(f"{rig.sidecar.admin_url}/#task=t")
    await expect(panel(page, "Task").locator("td.result")).to_have_text(["abandoned", "late"])
    await page.goto(f"{rig.sidecar.admin_url}/#view=requests&outcome=completed")
    await expect(panel(page, "Requests").locator("td.result")).to_have_text(["late"])
    await page.goto(f"{rig.sidecar.admin_url}/#request={retry['id']}")
    await expect(page.get_by_role("dialog").locator(".badge")).to_have_text("late")


@pytest.mark.parametrize(("journal", "text"), [("auto", "route"), ("off", "no longer kept")])
async def test_a_listed_row_opens_after_memory_has_forgotten_it(rig, page, journal, text):
    page.expected_errors = ("status of 404",)
    await rig.start(journal=journal, limits={"recent_requests": 3})
    await rig.ready()
    record = await rig.call(1, model="listed")
    await page.goto(rig.sidecar.admin_url)
    await page.get_by_role("button", name="Pause").click()
    await serve_well(rig, 2)
    assert rig.sidecar.tracker.find(record["id"]) is None
    if journal == "auto":
        await written(rig)
    await panel(page, "Recent requests").locator("td.id a").click()
    for shown in (text, record["id"], "listed"):
        await expect(page.get_by_role("dialog")).to_contain_text(shown)


async def test_the_record_of_a_request_in_flight_follows_it_to_its_end(rig, page):
    await rig.start()
    await rig.ready()
    client, call = await rig.open_stream()
    await page.goto(rig.sidecar.admin_url)
    await panel(page, "Waiting now").locator("td.id a").click()
    dialog = page.get_by_role("dialog")
    await expect(dialog).to_contain_text("now awaiting output")
    await rig.after(1, call, client, delta(content="Hi"))
    await expect(dialog).to_contain_text("In flight for 1.0 s, and now streaming")
    rig.clock.advance(2)
    call.finish(delta("stop"), DONE)
    await expect(dialog.locator(".badge")).to_have_text("completed")
    await expect(dialog).to_contain_text("completed after 3 s")


async def test_phase_times_need_no_mouse(rig, page):
    await busy_morning(rig, "acme")
    await page.goto(rig.sidecar.admin_url)
    row = panel(page, "Recent requests").locator("tbody tr").first
    phases = "prefill 2.0 s (estimated), reasoning 1.0 s, generation 1.0 s"
    await row.get_by_role("link").focus()
    await expect(row).not_to_contain_text(phases)
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(row.get_by_text(phases)).to_be_visible()
    await row.get_by_role("link").press("Enter")
    await expect(page.get_by_role("dialog")).to_contain_text(phases)


async def test_no_label_is_cut_off_at_any_width(rig, page):
    await busy_morning(rig, LONG_NAME)
    await fail_all(rig)
    rig.clock.advance(1100)
    await page.add_init_script(WATCH_LABELS)
    for address, loaded in (
        ("", "canvas"),
        ("view=requests", "tbody tr"),
        ("view=incidents", "li"),
    ):
        await page.goto(f"{rig.sidecar.admin_url}/#{address}")
        await expect(page.locator(loaded).first).to_be_visible()
        for width in (1360, 1200, 700, 340):
            await page.set_viewport_size({"width": width, "height": 900})
            await page.evaluate(NEXT_FRAMES)
            assert await page.evaluate(CUT_OFF) == [], (address, width)
    assert await page.evaluate("[drawn > 0, clipped]") == [True, []]
