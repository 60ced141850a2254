"""Other sites, and foreign names for this one."""

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from sidecar.admin.access import Access
from sidecar.config import parse_config
from tests.rig import WITH_TOKEN

TOKEN = {"Authorization": "Bearer t0ken"}
BROWSER = {"User-Agent": "Mozilla/5.0"}
PATHS = ("/", "/live/state", "/live/page.js", "/api/requests", "/api/queue", "/metrics", "/healthz")


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
    ids=str,
)
async def test_a_cross_site_call_is_refused_even_with_the_token(rig, headers):
    await rig.start(environ=WITH_TOKEN)
    for path in PATHS:
        assert (await rig.admin(path, headers=TOKEN | headers)).status == 403
    response = await rig.admin("/api/queue/pause", "POST", headers=TOKEN | headers)
    assert (await response.json())["error"] == "the admin port takes no calls from other sites"


async def test_a_link_from_another_site_may_be_followed_but_a_form_not_posted(rig):
    await rig.start(environ=WITH_TOKEN)
    link = TOKEN | {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert (await rig.admin("/", headers=link)).status == 200
    assert (await rig.admin("/api/queue/pause", "POST", headers=link)).status == 403
    own = TOKEN | {"Origin": rig.sidecar.admin_url}
    assert (await rig.admin("/api/queue/pause", "POST", headers=own)).status == 200


@pytest.mark.parametrize("environ", [{}, WITH_TOKEN], ids=["no token", "token"])
async def test_on_loopback_a_foreign_host_gets_only_the_open_routes(rig, environ):
    await rig.start(environ=environ)
    headers = TOKEN | {"Host": "rebound.example"}
    served = [path for path in PATHS if (await rig.admin(path, headers=headers)).status != 403]
    assert served == ["/metrics", "/healthz"]


@pytest.mark.parametrize(
    ("path", "host", "headers", "allowed"),
    [
        ("/metrics", "sidecar:8801", {"User-Agent": "Prometheus/3.5.0"}, True),
        ("/readyz", "100.64.3.7:8801", {"User-Agent": "kube-probe/1.33"}, True),
        ("/healthz", "llm.example", BROWSER, True),
        ("/api/queue", "llm.prod.svc:8801", {}, True),
        ("/", "[2001:db8::1]:8801", BROWSER, True),
        ("/", "ops.corp.example", BROWSER, True),
        ("/", "rebound.example", BROWSER, False),
        ("/metrics", "rebound.example", BROWSER, False),
        ("/metrics", "rebound.example", {"User-Agent": "x", "Accept-Language": "en"}, False),
    ],
)
def test_off_loopback_only_a_browser_is_held_to_known_names(path, host, headers, allowed):
    config = parse_config({"admin_listen": "0.0.0.0:8801", "allowed_hosts": ["*.corp.example"]})
    access, request = (
        Access(config, "t"),
        make_mocked_request("GET", path, {"Host": host} | headers),
    )
    if allowed:
        access.check_site(request)
    else:
        with pytest.raises(web.HTTPForbidden):
            access.check_site(request)
