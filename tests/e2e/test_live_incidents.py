"""The live page in Chromium while things go wrong, and afterwards."""

import re

from playwright.async_api import expect

from sidecar.incidents.faults import SHORTEST_SILENCE
from sidecar.incidents.observation import STEP_SECONDS
from sidecar.record import rfc3339
from tests.admin.callers import key_of, named_teams
from tests.admin.test_live import state
from tests.admin.traffic import fail_all, restart, serve_well, written
from tests.e2e import test_live_page
from tests.e2e.test_live_page import NEXT_FRAMES, PAINTED, panel
from tests.wire import DONE, delta

page = test_live_page.page
TEAMS = named_teams("chat", "rag")
# How many separate stretches of a chart's width have the colour of a CSS variable.
STRETCHES = """(canvas, variable) => {
  const hex = getComputedStyle(canvas).getPropertyValue(variable).trim();
  const rgb = [1, 3, 5].map((i) => parseInt(hex.slice(i, i + 2), 16));
  let columns = "";
  for (let x = 0; x < canvas.width; x++) {
    const { data } = canvas.getContext("2d").getImageData(x, 0, 1, canvas.height);
    const has = (_, i) => i % 4 === 0 && rgb.every((c, k) => Math.abs(data[i + k] - c) < 9);
    columns += data.some(has) ? "x" : " ";
  }
  return columns.trim().split(/ {20,}/).length;
}"""


async def start_well(rig, page, **settings):
    await rig.start(teams=TEAMS, **settings)
    await rig.ready()
    await serve_well(rig)
    await page.goto(rig.sidecar.admin_url)
    await expect(page.locator(".banner.good")).to_contain_text("Serving on time")
    await expect(panel(page, "interactive").locator(".attainment b")).to_have_class("good")


async def painted(page, title, colour):
    await page.evaluate(NEXT_FRAMES)
    return await panel(page, title).locator("canvas").evaluate(PAINTED, colour)


async def test_a_frozen_engine_is_never_green_though_no_client_streams(rig, page):
    await start_well(rig, page)
    assert await painted(page, "Backlog", "--bad") == 0
    for second in range(30):
        await rig.chat(key_of("chat"), seed=second)
        rig.clock.advance(1)
        # The silence counts from the end of the step that had the last reply.
        if second + 1 >= SHORTEST_SILENCE + STEP_SECONDS:
            assert (await state(rig))["service"]["name"] != "ok"
    banner = page.locator(".banner.bad")
    await expect(banner).to_contain_text("Incident: engine stalled")
    await expect(page).to_have_title(re.compile("^Incident: engine stalled"))
    await expect(page.locator(".good")).to_have_count(0)
    await expect(panel(page, "interactive")).to_contain_text("Hit by the open incident")
    await expect(panel(page, "batch")).not_to_contain_text("incident")
    incident = rig.sidecar.incidents.judge.open
    await expect(banner.locator("dd")).to_have_text(
        [
            re.compile(r"Class interactive \(\d+\)\. Team chat"),
            incident.summary.replace("`", ""),
            incident.action.replace("`", ""),
        ]
    )
    assert await painted(page, "Backlog", "--bad") > 50


async def test_a_failing_engine_is_never_green_and_its_incident_is_kept(rig, page):
    await start_well(rig, page)
    await rig.call(status=500)
    await expect(page.locator(".banner.warn")).to_contain_text("1 request failed")
    await expect(page.locator(".good")).to_have_count(0)
    await fail_all(rig)
    await expect(page.locator(".banner.bad")).to_contain_text("Incident: engine errors")
    await expect(page.locator(".good")).to_have_count(0)

    await serve_well(rig, 45)
    await expect(page.locator(".banner.good")).to_be_visible()
    await expect(panel(page, "Latest incidents")).to_contain_text("engine errors")
    await page.get_by_role("navigation").get_by_role("link", name="Incidents").click()
    await expect(panel(page, "Incidents").get_by_role("listitem")).to_have_text(
        [re.compile(r"engine errors.*lasted \d+ s")]
    )


async def test_commands_are_shown_as_code_and_as_text(rig, page):
    await rig.start()
    await rig.ready()

    async def with_code(route):
        shown = await (await route.fetch()).json()
        shown["service"]["reason"] = "Run `<b>sidecar doctor</b>` or `sidecar queue`."
        await route.fulfill(json=shown)

    await page.route("**/live/state*", with_code)
    await page.goto(rig.sidecar.admin_url)
    await expect(page.locator(".banner code")).to_have_text(
        ["<b>sidecar doctor</b>", "sidecar queue"]
    )
    await expect(page.locator("body")).not_to_contain_text(re.compile("`|lineage", re.IGNORECASE))


async def test_a_restart_keeps_the_share_and_the_rows_and_leaves_a_gap(rig, page):
    page.expected_errors = ("ERR_",)
    await rig.start(teams=TEAMS)
    await rig.ready()
    await serve_well(rig, 11)
    for seed in range(3):
        client, call = await rig.open_stream(key_of("chat"), seed=seed)
        rig.clock.advance(11)
        call.finish(delta(content="Hi"), delta("stop"), DONE)
        last = await rig.record(await client.whole())
    await page.goto(rig.sidecar.admin_url)
    share = re.compile(r"88%\s*on time, 22 of 25")
    await expect(panel(page, "interactive")).to_contain_text(share)
    canvas = panel(page, "Longest wait").locator("canvas")
    assert await canvas.evaluate(STRETCHES, "--series-0") == 1

    await restart(rig, down_for=40)
    rig.clock.advance(20)
    await expect(page.locator("footer")).to_contain_text("running for 20 s")
    await expect(panel(page, "interactive")).to_contain_text(share)
    await expect(panel(page, "Teams").locator("tbody tr", has_text="chat")).to_contain_text("78.5%")
    await page.evaluate(NEXT_FRAMES)
    assert await canvas.evaluate(STRETCHES, "--series-0") == 2
    await panel(page, "Recent requests").locator("td.id a").first.click()
    await expect(page.get_by_role("dialog")).to_contain_text(f"Request {last['id']} came from")


async def test_an_incident_and_its_time_have_addresses_that_outlast_the_history(rig, page):
    await rig.start(teams=TEAMS, limits={"live_history": "1m"})
    await rig.ready()
    await serve_well(rig)
    await fail_all(rig)
    incident = rig.sidecar.incidents.judge.open
    await serve_well(rig, 45)
    await restart(rig, down_for=7200)

    await page.goto(f"{rig.sidecar.admin_url}/#incident={incident.id}")
    shown = panel(page, "Incident")
    await expect(shown.get_by_role("heading")).to_contain_text("engine errors")
    await expect(shown.locator(".story code").first).to_have_text("engine_errors")
    await expect(page.locator("body")).not_to_contain_text("`")
    await shown.get_by_role("link", name="Charts of that time").click()
    await expect(page).to_have_url(re.compile(r"#at=2023-.*&window=300$"))
    await page.reload()
    await expect(panel(page, "interactive")).to_contain_text("30 upstream error")
    await expect(panel(page, "interactive")).to_contain_text("Hit by an incident")
    await expect(panel(page, "Past time").get_by_role("listitem")).to_contain_text("engine errors")
    await expect(panel(page, "Teams")).to_contain_text("rag")
    assert await painted(page, "Backlog", "--bad") > 20

    await page.get_by_role("link", name="Earlier").click()
    await expect(page.get_by_role("note")).to_contain_text("no charts of this time")
    local = await page.evaluate(
        "at => new Date(at).toLocaleString('sv').slice(0, 16).replace(' ', 'T')",
        incident.started_at,
    )
    await page.get_by_label("A past time").fill(local)
    await page.keyboard.press("Enter")
    await expect(panel(page, "interactive")).to_contain_text("30 upstream error")


async def test_with_no_journal_the_page_has_what_is_in_memory(rig, page):
    page.expected_errors = ("status of 503",)
    await start_well(rig, page, journal="off")
    await fail_all(rig)
    await page.locator(".banner").get_by_role("link", name="Its page").click()
    await expect(panel(page, "Incident")).to_contain_text("the journal is off")
    await panel(page, "Incident").get_by_role("link", name="Charts of that time").click()
    await expect(page.get_by_role("note")).to_contain_text("only what is still in memory")
    await expect(panel(page, "interactive")).to_contain_text("upstream error")
    await page.get_by_role("link", name="Requests of this time").click()
    await expect(panel(page, "Requests").locator("tbody tr")).to_have_count(25)
    await expect(page.get_by_role("note")).to_contain_text("only the requests in memory")


async def test_no_view_reads_the_journal_with_every_poll(rig, page):
    await rig.start()
    await rig.ready()
    record = await rig.call(1, {"X-Sidecar-Task": "t"})
    rig.clock.advance(10)
    await written(rig)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    views = {
        f"request={record['id']}": ".story",
        "view=requests": "tbody tr",
        "view=incidents": ".empty",
        f"at={rfc3339(rig.clock.wall() - 5)}": ".story",
    }
    for address, loaded in views.items():
        await page.goto(f"{rig.sidecar.admin_url}/#{address}")
        await expect(page.locator(loaded).first).to_be_visible()
        await page.wait_for_event("response", lambda response: "live/state" in response.url)
        asked.clear()
        for _ in range(2):
            await page.wait_for_event("response", lambda response: "live/state" in response.url)
        assert [url for url in asked if "live/state" not in url] == []
