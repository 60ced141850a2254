"""The live page in Chromium, on a sidecar whose clock stands still between the test's steps."""

import re

import pytest
from playwright.async_api import async_playwright, expect

from sidecar.observers import Reading, Sample
from tests.admin.callers import key_of, named_teams, tool_call
from tests.programs import require
from tests.wire import DONE, delta, usage

expect.set_options(timeout=30_000)

MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'
NONE = "\N{EN DASH}"
LONG_NAME = MARKUP + "W" * 50
# How many pixels of a canvas have the colour of a CSS variable.
PAINTED = """(canvas, variable) => {
  const hex = getComputedStyle(canvas).getPropertyValue(variable).trim();
  const rgb = [1, 3, 5].map((i) => parseInt(hex.slice(i, i + 2), 16));
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let found = 0;
  for (let i = 0; i < data.length; i += 4) {
    found += rgb.every((c, k) => Math.abs(data[i + k] - c) < 4);
  }
  return found;
}"""
NEXT_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


@pytest.fixture
async def page(rig):
    """Fails a test whose page logs an error or asks any other origin for anything."""
    program = require("chromium", "apt-get install chromium")
    errors, outside = [], []

    def note(line):
        # The journal is written a moment after the fact, so a story may not be there at first.
        is_early = "/api/explain" in line.location["url"] and "status of 404" in line.text
        if line.type == "error" and not is_early:
            errors.append(line.text)

    async def keep_inside(route):
        if route.request.url.startswith(f"{rig.sidecar.admin_url}/"):
            await route.fallback()
        else:
            outside.append(route.request.url)
            await route.abort()

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program)
        page = await browser.new_page(viewport={"width": 1360, "height": 900})
        page.expected_errors = ()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", note)
        await page.route("**/*", keep_inside)
        yield page
        await page.unroute_all(behavior="ignoreErrors")
        await browser.close()
    assert not outside
    assert [e for e in errors if not any(text in e for text in page.expected_errors)] == []


def panel(page, name):
    return page.get_by_role("region", name=name, exact=True)


async def busy_morning(rig, name):
    """Three served on time, one of them by a retry. Then one who has had no output for 9 s.

    At least 6 s of that is a wait, since the prefills before it took 2 s and one may take 3 s.
    """
    await rig.start()
    await rig.ready()
    gpu = {"gpu": "0", "uuid": "GPU-0"}
    memory = [
        Sample("gpu_memory_used_bytes", gpu, 48 * 2**30),
        Sample("gpu_memory_total_bytes", gpu, 80 * 2**30),
    ]
    rig.sidecar.observers.probed(Reading("stand_in", True, 0, memory, 3600))
    named = {"X-Sidecar-Task": name, "X-Sidecar-Tenant": name}
    failed = await rig.call(1, named, 500, model=name)
    await rig.call(1, named | {"X-Sidecar-Retry-Of": failed["id"]}, model=name)
    # No engine takes 2 s over a short prompt, so that would be read as a wait.
    prompt = [{"role": "user", "content": "Hello " * 100}]
    for _ in range(2):
        client, call = await rig.open_stream(model=name, messages=prompt)
        await rig.after(2, call, client, delta(reasoning_content="Hm"))
        await rig.after(1, call, client, delta(content="Hi"))
        await rig.after(1, call, client, delta(content=" there"))
        call.finish(delta("stop"), DONE)
        await rig.record(await client.whole())
    waiter, _ = await rig.open_stream({"X-Sidecar-Tenant": name}, model=name, messages=prompt)
    rig.clock.advance(9)
    return waiter


async def test_it_shows_who_is_served_who_waits_and_where_the_time_went(rig, page):
    waiter = await busy_morning(rig, "acme")
    await page.goto(rig.sidecar.admin_url)
    await expect(page.locator(".banner.warn")).to_contain_text("Degraded")
    await expect(panel(page, "interactive")).to_contain_text(re.compile(r"75%\s*on time, 3 of 4"))
    await expect(panel(page, "batch")).to_contain_text("nothing judged yet")
    await expect(page.locator(".badge")).to_have_count(0)
    await expect(panel(page, "Waiting now").locator("tbody tr")).to_have_text(
        [re.compile(rf"{waiter.id[:8]}.*interactive · acme.*6\.0 s")]
    )

    await expect(panel(page, "GPU memory")).to_contain_text("48.0 of 80.0 GiB")
    lines = {"Longest wait": "--series-0", "Backlog": "--engine_wait", "GPU memory": "--series-3"}
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        await page.evaluate(NEXT_FRAMES)
        for title, colour in lines.items():
            assert await panel(page, title).locator("canvas").evaluate(PAINTED, colour) > 20, title

    requests = panel(page, "Recent requests")
    bar = requests.locator(".times").first
    phases = "prefill 2.0 s (estimated), reasoning 1.0 s, generation 1.0 s"
    await expect(bar).to_have_attribute("aria-label", phases)
    prefill, reasoning, _ = [await span.bounding_box() for span in await bar.locator(".span").all()]
    assert prefill["width"] == pytest.approx(2 * reasoning["width"], abs=1)
    assert reasoning["x"] == pytest.approx(prefill["x"] + prefill["width"], abs=1)
    await requests.get_by_role("button", name="Late or unfinished").click()
    await expect(requests.locator("td.result")).to_have_text(["upstream error"])

    await expect(panel(page, "Retries").locator("tbody tr")).to_have_text(
        [
            re.compile(r"try 1.*upstream error"),
            re.compile(r"try 2.*link: header.*completed.*2\.0 s"),
        ]
    )
    await expect(panel(page, "Tasks").locator("td.who")).to_have_text(
        [re.compile(r"acme\s*· anonymous · acme · interactive")]
    )


async def test_a_clients_text_stays_text_and_a_narrow_window_holds_it(rig, page):
    await busy_morning(rig, LONG_NAME)
    await page.set_viewport_size({"width": 340, "height": 700})
    await page.goto(rig.sidecar.admin_url)
    for title in ("Waiting now", "Recent requests", "Retries", "Tasks"):
        await expect(panel(page, title)).to_contain_text(MARKUP)
        assert (await panel(page, title).locator(".bar").first.bounding_box())["width"] > 100
    assert await page.evaluate("document.documentElement.scrollWidth") <= 340

    await panel(page, "Retries").get_by_role("link", name="try 1").click()
    record = page.get_by_role("dialog")
    await expect(record).to_contain_text(MARKUP)
    assert await record.evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth")
    await expect(page.locator("body script, main img, dialog img")).to_have_count(0)

    await record.get_by_role("link", name=MARKUP).click()
    await expect(panel(page, "Task").get_by_role("heading")).to_contain_text(MARKUP)
    await expect(record).to_have_count(0)
    assert (await panel(page, "Task").locator(".bar").first.bounding_box())["width"] > 200
    assert await page.evaluate("document.documentElement.scrollWidth") <= 340
    assert await page.evaluate("window.ran") is None


def cells(*texts):
    return re.compile(r"\s*".join(map(re.escape, texts)))


async def test_the_team_that_held_the_engine_comes_first_and_nothing_unknown_is_zero(rig, page):
    await rig.start(teams=named_teams("chat", "rag"), admission={"max_concurrency": 1})
    await rig.ready()
    flood, call = await rig.open_stream(key_of("rag"))
    await rig.after(0, call, flood, delta(content="Hi"))
    waiter = await rig.enqueue(key_of("chat"), stream=True)
    rig.clock.advance(8)
    call.finish(delta("stop"), usage(1200, 30), DONE)
    await rig.record(await flood.whole())
    call = await rig.upstream.next()
    call.start()
    call.finish(delta(content="Hi"), delta("stop"), DONE)
    await rig.record(await waiter.whole())
    await rig.call(20)

    await page.goto(rig.sidecar.admin_url)
    teams = panel(page, "Teams")
    rows = teams.locator("tbody tr")
    await expect(rows.first).to_have_text(
        cells("rag", "8.0 s", "100%", NONE, "100%", "1", "1.2K", "30", "8.0 s")
    )
    await expect(rows.filter(has_text="chat")).to_have_text(
        cells("chat", "0 s", "0%", "8.0 s", "100%", "0%", "1")
    )
    await expect(rows.filter(has_text="anonymous")).to_have_text(
        cells("0 s", "0%", NONE, NONE, "1 unmeasured", "1")
    )
    await expect(teams).not_to_contain_text("Cost")
    await expect(panel(page, "Recent requests").locator("td.who").last).to_contain_text("rag ·")


async def test_with_prices_each_team_has_a_cost(rig, page):
    await rig.start(prices={"currency": "EUR", "as_of": "2025-01-01", "gpu_hour": 3600})
    await rig.ready()
    await rig.call(3)
    await page.goto(rig.sidecar.admin_url)
    await expect(panel(page, "Teams").locator("th").last).to_have_text("Cost, EUR")
    await expect(panel(page, "Teams").locator("tbody tr td").last).to_have_text("3.00")


async def agent_call(rig, messages, call_id=None, headers=(), seconds=2):
    """One streamed reply, which calls a tool if it has an id. Adds the result to `messages`."""
    client, call = await rig.open_stream(headers, messages=messages)
    await rig.after(0, call, client, delta(content="Hi"))
    rig.clock.advance(seconds)
    calls = [tool_call(call_id)]
    call.finish(delta("tool_calls", tool_calls=calls) if call_id else delta("stop"), DONE)
    messages.append({"role": "assistant", "content": "Hi", "tool_calls": calls})
    messages.append({"role": "tool", "tool_call_id": call_id, "content": "Found"})
    return await rig.record(await client.whole())


async def test_a_tasks_page_follows_its_calls_and_has_an_address(rig, page):
    await rig.start()
    await rig.ready()
    messages = [{"role": "user", "content": "Hello"}]
    first = await agent_call(rig, messages, "a")
    await page.goto(rig.sidecar.admin_url)
    await panel(page, "Tasks").get_by_role("link").click()
    task = panel(page, "Task")
    await expect(task.locator(".badge")).to_have_text("open")

    rig.clock.advance(3)
    failed = await rig.call(0, status=500, messages=messages)
    rig.clock.advance(1)
    await agent_call(rig, messages, headers={"X-Sidecar-Retry-Of": failed["id"]}, seconds=4)
    rows = [
        cells("call 1", "completed", "0 s", "2.0 s", "3.0 s"),
        cells("call 2", "upstream error"),
        cells("↳ try 2", "completed", "1.0 s", "4.0 s", NONE),
    ]
    await expect(task.locator("tbody tr")).to_have_text(rows)
    await expect(task).to_contain_text("It ended with an answer")
    await expect(task.locator(".totals")).to_have_text(
        cells("Total", "10.0 s", "Waiting", "1.0 s", "Model", "6.0 s", "Tools", "3.0 s")
    )
    bar = await task.locator(".bar").first.bounding_box()
    last = await task.locator(".bar .model").last.bounding_box()
    assert last["x"] - bar["x"] == pytest.approx(0.6 * bar["width"], abs=1)

    await page.reload()
    await expect(task.locator("tbody tr")).to_have_text(rows)
    await task.get_by_role("link", name="call 1").click()
    await expect(page.get_by_role("dialog")).to_contain_text(first["id"])
    await page.go_back()
    await expect(page.get_by_role("dialog")).to_have_count(0)
    await page.go_back()
    await expect(panel(page, "Teams")).to_be_visible()


async def test_a_tasks_page_says_what_it_does_not_know(rig, page):
    page.expected_errors = ("status of 404", "status of 409", "status of 503")
    await rig.start(journal="off", limits={"recent_requests": 2}, tasks={"idle": "5s"})
    await rig.ready()
    await agent_call(rig, [{"role": "user", "content": "Hello"}], "a")
    rig.clock.advance(6)
    await page.goto(rig.sidecar.admin_url)
    await panel(page, "Tasks").get_by_role("link").click()
    task = panel(page, "Task")
    await expect(task).to_contain_text("No tool results came. That is not a failure")
    await expect(task.locator(".badge")).to_have_text("ended")

    # The last does not stream and is far slower than the rest, so it may have waited.
    for seconds in (1, 1, 1, 20):
        await rig.call(seconds, {"X-Sidecar-Task": "a/b #1"})
    await page.goto(f"{rig.sidecar.admin_url}/#task=a%2Fb+%231")
    await expect(task.get_by_role("note")).to_contain_text("of its 4 requests. Older ones are no")
    await expect(task.locator("tbody tr").last).to_have_text(cells(NONE, "≤ 20.0 s", NONE))
    await expect(page).to_have_url(re.compile("#task=[0-9a-f]{32}$"))

    await rig.call(1, {"X-Sidecar-Task": "a/b #1"} | key_of("rag"))
    await page.goto(f"{rig.sidecar.admin_url}/#task=a%2Fb+%231")
    await expect(task.get_by_role("link")).to_have_count(2)
    await page.goto(f"{rig.sidecar.admin_url}/#task=unknown")
    await expect(task.get_by_role("alert")).to_contain_text("no such task")


async def test_it_asks_for_the_token_and_keeps_it_through_a_reload_and_an_outage(rig, page):
    page.expected_errors = ("status of 401", "ERR_FAILED")
    await rig.start(environ={"SIDECAR_ADMIN_TOKEN": "s3cret"})
    await rig.ready()
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))

    async def sign_in(token):
        await page.get_by_label("Admin token").fill(token)
        await page.keyboard.press("Enter")

    await page.goto(rig.sidecar.admin_url)
    await sign_in("wrong")
    await expect(page.get_by_role("alert")).to_contain_text("not this sidecar's token")
    await expect(page.locator("main")).to_have_count(0)
    await sign_in("s3cret")
    await expect(panel(page, "interactive")).to_be_visible()
    rig.sidecar.upstreams[0].engine = "simulated"
    await page.reload()
    await expect(page.locator(".badge")).to_contain_text("Simulated")

    await page.route("**/live/state*", lambda route: route.abort())
    await expect(page.get_by_role("alert")).to_contain_text("Lost the sidecar")
    await expect(page.locator("main")).to_have_class("stale")
    await page.unroute("**/live/state*")
    await expect(page.locator(".banner.quiet")).to_contain_text("Idle")

    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("Admin token")).to_be_visible()
    await expect(page.locator("main")).to_have_count(0)
    assert await page.evaluate("sessionStorage.length + localStorage.length") == 0
    assert "s3cret" not in str(addresses)
