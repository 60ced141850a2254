"""Pages, as Chromium shows them."""

import dataclasses
from datetime import UTC, datetime

import pytest
from playwright.async_api import async_playwright

from sidecar import words
from sidecar.config import parse_config
from sidecar.planning.pages import (
    Cell,
    Chart,
    ChartSeries,
    Code,
    Document,
    Figure,
    Mark,
    Note,
    Section,
    TableBlock,
)
from sidecar.planning.pages.page import render
from sidecar.planning.pages.report import document
from sidecar.planning.pages.report_charts import Charts
from sidecar.planning.report.result import add_shared, build
from tests.planning.report.made import population, served, unserved
from tests.programs import require

MARKUP = "</script><a href='x'>a</a>&lt;\"%{y}"
BACKGROUND = "getComputedStyle(document.querySelector('.main-svg')).backgroundColor"


@pytest.fixture
async def show(tmp_path):
    program = require("chromium", "apt-get install chromium")
    errors, asked_for = [], []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program)
        page = await browser.new_page(offline=True)
        page.set_default_timeout(100_000)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page.on("request", lambda request: asked_for.append(request.url))
        file = tmp_path / "page.html"

        async def opened(content, width):
            file.write_bytes(render(content))
            await page.set_viewport_size({"width": width, "height": 900})
            await page.goto(file.as_uri())
            return page

        yield opened
        await browser.close()
    assert (errors, asked_for) == ([], [file.as_uri()])


async def test_a_report_draws_its_charts_and_fits_a_phone(show):
    records = [served(n, wait=n / 5, missed=["wait"] * (n > 25)) for n in range(40)]
    everyone = population([*records, unserved(41, "rejected")], sources=("x" * 150,))
    report = build(everyone)
    page = await show(document(report, Charts.of(everyone, report)), width=360)
    assert "41 arrivals" in await page.locator(".headline").inner_text()
    charts = await page.locator(".chart").all()
    assert len(charts) == 7
    for chart in charts:
        await chart.locator(".point path, .js-line").first.wait_for(state="attached")
    assert await page.get_by_role("cell", name="never").count()
    assert await page.evaluate("document.documentElement.scrollWidth") == 360


async def test_a_team_s_name_stays_text(show):
    waits = {"own_wait_s": 2.0, "caused_wait_s": 0.0}
    flood = served(0, team=MARKUP, own_wait_s=0.0, caused_wait_s=2.0)
    report = build(everyone := population([flood, served(1, team="chat", **waits)]))
    add_shared(report, everyone, parse_config({}))
    page = await show(document(report, Charts()), width=360)
    await page.locator(".point path").first.wait_for(state="attached")
    assert await page.get_by_text(f"Team {MARKUP} caused 100%").count() == 1
    assert await page.locator("a[href='x']").count() == 0
    assert await page.evaluate("document.documentElement.scrollWidth") == 360


async def test_text_stays_text_everywhere_and_charts_follow_the_colour_scheme(show):
    noon, later = (datetime(2026, 1, 1, hour, tzinfo=UTC) for hour in (12, 13))
    bars = [
        ChartSeries(MARKUP, [MARKUP], [1], "bars", [0.5], [2]),
        ChartSeries("b", [MARKUP], [None], "bars"),
    ]
    blocks = [
        TableBlock([MARKUP], [[Cell(MARKUP, "bad")]], MARKUP),
        Code(MARKUP),
        Chart(MARKUP, bars, MARKUP, MARKUP, [Mark(MARKUP, y=1)]),
        Chart(
            "",
            [ChartSeries("", [noon, later], [1, float("nan")])],
            marks=[Mark("down", noon, until=later)],
        ),
    ]
    content = Document(MARKUP, MARKUP, None, MARKUP, [Figure(*[MARKUP] * 3)], [Note(MARKUP)])
    page = await show(dataclasses.replace(content, sections=[Section(MARKUP, blocks)]), width=1200)
    assert (await page.locator("a").count(), await page.title()) == (0, MARKUP)
    for place in (
        "h2",
        ".note",
        "td",
        "pre",
        ".legendtext",
        ".xtick",
        ".xtitle",
        ".shape-label-text",
    ):
        text = await page.locator(place).first.text_content()
        assert text.replace("\u200b", "") == MARKUP, place
    light = await page.evaluate(BACKGROUND)
    await page.emulate_media(color_scheme="dark")
    await page.wait_for_function(f"() => {BACKGROUND} === 'rgb(24, 30, 39)'")
    assert light == "rgb(255, 255, 255)"


def test_a_page_without_charts_has_no_script():
    assert b"<script" not in render(Document("Title \udcff", "Answer"))


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (words.percent, 0.999999, ">99.99%"),
        (words.percent, 0.9896, "98.96%"),
        (words.percent, 1e-6, "<0.1%"),
        (words.percent, 1, "100%"),
        (words.percent, 0, "0%"),
        (words.number, 99.96, "100"),
        (words.number, 10, "10"),
        (words.number, 0.012345, "0.0123"),
        (words.duration, 0.9999, "1 s"),
        (words.duration, 0.25, "250 ms"),
        (words.duration, None, "-"),
        (words.size, 3 * 2**29, "1.5 GiB"),
    ],
)
def test_numbers_in_words(write, value, text):
    assert write(value) == text
