"""Draws the dashboards over `sidecar demo`'s flood and freeze, and saves a picture of each.

Grafana's libraries draw them in Chromium, by the page in drawing/. The demo takes two minutes.
"""

import argparse
import contextlib
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest
from playwright.sync_api import Error, sync_playwright

from sidecar.demo.traffic import THAW_AT_S
from tests.dashboards.boards import BOARDS, panels
from tests.dashboards.scenario import scraping
from tests.e2e.processes import clean_environment
from tests.programs import ROOT, TOOLS, require

# A laptop's screen, less Grafana's menu.
WIDTH = 1296
GRID_UNIT, CONTROLS = 38, 60
DEMO_SCRAPE = 2
PANEL = "section[data-testid^='data-testid Panel header']"
ALL_DRAWN = """([panel, count]) => !source.unanswered
  && document.querySelectorAll('.react-grid-item:has([data-shows])').length === count
  && !document.querySelector(`${panel}:not(:has([data-shows]))`)"""
READ = """panels => panels.map(panel => {
  const title = panel.querySelector('h2'), body = panel.querySelector('[data-shows]');
  const clips = e => getComputedStyle(e).overflowX !== 'visible';
  const tooWide = e => clips(e) && e.scrollWidth > e.clientWidth + 1;
  // A column's heading holds a handle that reaches past its edge.
  const parts = [title, ...body.querySelectorAll(':not([role=columnheader])')];
  const cut = parts.filter(e => e.innerText && tooWide(e)).map(e => e.innerText);
  return {title: title.innerText, text: body.innerText, cut, ...JSON.parse(body.dataset.shows)};
})"""


@dataclass(frozen=True)
class Data:
    """A Prometheus, its scrape interval, and the time range, all in seconds."""

    url: str
    scrape: float
    start: float
    end: float


@contextlib.contextmanager
def drawing(folder):
    """Gives `draw(board, data, picture, **variables)`, which returns what each panel shows."""
    modules = Path(require(TOOLS / "grafana-ui/node_modules", "make grafana-ui"))
    chromium = require("chromium", "apt-get install chromium")
    shutil.copytree(Path(__file__).with_name("drawing"), folder)
    (folder / "node_modules").symlink_to(modules)
    (folder / "public").symlink_to(modules / "@grafana/ui/dist/public")
    subprocess.run([require("node"), "bundle.mjs"], cwd=folder, check=True)

    def draw(board, data, picture=None, **chosen):
        last = board["panels"][-1]["gridPos"]
        size = {"width": WIDTH, "height": CONTROLS + GRID_UNIT * (last["y"] + last["h"])}
        with browser.new_page(viewport=size) as page:
            page.set_default_timeout(120_000)
            page.goto((folder / "index.html").as_uri())
            page.evaluate("asked => draw(asked)", asdict(data) | {"board": board, "chosen": chosen})
            try:
                page.wait_for_function(ALL_DRAWN, arg=[PANEL, len(panels(board))], polling=500)
            except Error as error:
                error.add_note(f"The page's log: {[m.text for m in page.console_messages()]}")
                raise
            # This also waits for the charts to be painted.
            page.screenshot(path=picture)
            assert not page.page_errors()
            return page.locator(PANEL).evaluate_all(READ)

    with sync_playwright() as playwright:
        # The page fetches its icons from files.
        flags = ["--allow-file-access-from-files"]
        with playwright.chromium.launch(executable_path=chromium, args=flags) as browser:
            yield draw


@contextlib.contextmanager
def demo_data(folder):
    """It ends just before the engine thaws, so that an incident is open."""
    prometheus = require(TOOLS / "prometheus3/bin/prometheus", "make monitoring-tools")
    command = [sys.executable, "-m", "sidecar", "demo", "--duration", f"{THAW_AT_S:g}s"]
    environment = clean_environment()
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE) as demo:
        admin = re.search(r"http://([^/]+)/", demo.stdout.readline().decode())[1]
        start = time.time()
        with scraping(prometheus, folder, DEMO_SCRAPE, demo=admin) as url:
            demo.communicate()
            yield Data(url, DEMO_SCRAPE, start, start + THAW_AT_S - DEMO_SCRAPE)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.dashboards.draw", description=__doc__)
    parser.add_argument("--folder", type=Path, default=TOOLS / "drawn", help="for the pictures")
    pictures = parser.parse_args().folder
    with (
        tempfile.TemporaryDirectory() as work,
        drawing(Path(work, "page")) as draw,
        demo_data(Path(work)) as data,
    ):
        for name, board in BOARDS.items():
            draw(board, data, pictures / f"{name}.png")
            print(pictures / f"{name}.png")


if __name__ == "__main__":
    try:
        main()
    except (pytest.skip.Exception, pytest.fail.Exception) as absent:
        sys.exit(f"error: {absent}")
