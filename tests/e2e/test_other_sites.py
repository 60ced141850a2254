"""What a page from another origin gets from the admin port, in Chromium."""

from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from playwright.async_api import async_playwright, expect

from sidecar.admin.access import Access
from tests.programs import require

ATTEMPTS = """async (admin) => {
  const load = (tag, path) => new Promise((done) => document.body.append(Object.assign(
    document.createElement(tag), { src: admin + path, onload: done, onerror: done })));
  await Promise.allSettled([
    fetch(admin + "/api/requests"),
    fetch(admin + "/metrics", { mode: "no-cors" }),
    fetch(admin + "/api/queue/pause", { mode: "no-cors", method: "POST", body: "{}" }),
    load("script", "/live/state"),
    load("iframe", "/"),
  ]);
}"""
STATUSES = "(paths) => Promise.all(paths.map(async (path) => (await fetch(path)).status))"


async def test_another_origin_can_link_to_the_page_and_do_nothing_else(rig, monkeypatch):
    program = require("chromium", "apt-get install chromium")
    # A browser hides the status of a cross-origin answer, so it is noted on the way out.
    refused, check_site = set(), Access.check_site

    def noting(access, request):
        try:
            check_site(access, request)
        except web.HTTPForbidden:
            refused.add(request.path)
            raise

    monkeypatch.setattr(Access, "check_site", noting)
    await rig.start()
    admin = rig.sidecar.admin_url

    async def other_page(request):
        return web.Response(text=f'<a href="{admin}/">open</a>', content_type="text/html")

    app = web.Application()
    app.router.add_get("/", other_page)
    async with Server(app, host="127.0.0.1") as other, async_playwright() as playwright:
        rebinding = "--host-resolver-rules=MAP rebound.test 127.0.0.1"
        browser = await playwright.chromium.launch(
            executable_path=program, args=[rebinding, "--no-proxy-server"]
        )
        page = await browser.new_page()
        await page.goto(str(other.make_url("/")))
        await page.evaluate(ATTEMPTS, admin)
        assert refused == {"/api/requests", "/metrics", "/api/queue/pause", "/live/state", "/"}

        await page.get_by_role("link").click()
        await expect(page.get_by_role("region").first).to_be_visible(timeout=30_000)
        assert await page.evaluate(STATUSES, ["/api/requests", "/metrics"]) == [200, 200]

        await page.goto(admin.replace("127.0.0.1", "rebound.test") + "/healthz")
        assert await page.evaluate(STATUSES, ["/", "/api/requests", "/metrics"]) == [403] * 3
        await browser.close()
