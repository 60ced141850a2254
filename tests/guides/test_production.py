"""The production guide, up to a page from real Prometheus and Alertmanager."""

import re
import shutil
import subprocess

from tests.guides.shell import Shell, commands_of
from tests.programs import ROOT, require


def hurried(text):
    """The same settings, with less waiting for a scrape, a rule or a group of alerts."""
    return re.sub(r"(scrape_interval| interval|group_wait): 1?5s", r"\1: 500ms", text)


def test_the_drill_ends_in_one_page_that_names_the_cause(tmp_path):
    for program in ("prometheus", "promtool", "prometheus-alertmanager"):
        require(program)
    # The last block is not run: it needs root and a running systemd.
    configure, start, scrape, route, drill, end, _ = commands_of("production")
    alerts = shutil.copytree(ROOT / "alerts", tmp_path / "clone/alerts")
    for file in (alerts / "incidents.rules.yml", alerts / "alertmanager.yml"):
        file.write_text(hurried(file.read_text()))
    with Shell(tmp_path) as shell:
        shell.environment["REPO"] = str(alerts.parent)
        assert "Wrote sidecar.yaml, with first_token" in shell.run(configure)
        assert "without the token: 401\nwith the token: 200" in shell.run(start)
        assert {"journals", "keys"} <= {path.name for path in (tmp_path / "state").iterdir()}
        checked = shell.run(hurried(scrape))
        assert f"{len(list(ROOT.glob('alerts/*.rules.yml')))} rule files found" in checked
        shell.run(route)
        paged = shell.run(drill)
        shell.run(end)
    assert re.match(r"50[23]\n", paged)
    assert re.findall(r"^/\w+ \w+ \w+", paged, re.MULTILINE) == ["/page firing LLMIncident"]
    assert '"cause": "engine_down"' in paged
    assert re.search(r'"action": "\w', paged)


def test_the_systemd_block_installs_what_the_unit_reads():
    block = commands_of("production")[-1]
    subprocess.run(["bash", "-n"], input=block, text=True, check=True)
    constraints, unit = (ROOT / name for name in re.findall(r'"\$REPO/(.+?)"', block))
    assert constraints.is_file()
    read = set(re.findall(r"/opt/[\w-]+|/etc/\S+", unit.read_text()))
    assert read
    assert read <= set(block.split())
