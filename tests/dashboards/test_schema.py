"""The JSON type-checks against @grafana/schema, with each panel's own options."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.dashboards.boards import BOARDS, HEATMAP, find
from tests.programs import TOOLS, require

STAT = find("service-level", "Goal, last 5 minutes")
CHART = find("capacity", "Output tokens")
WAITS = find("wait", HEATMAP)
TABLE = find("service-level", "Each objective, in this range")
FRAME = BOARDS["wait"] | {"panels": []}
# What to spoil, its text, and the text to put in its place.
MISTAKES = {
    "dashboard key": (FRAME, '"graphTooltip"', '"graphToolTip"'),
    "variable key": (FRAME, '"includeAll"', '"include_all"'),
    "variable type": (FRAME, '"type": "query"', '"type": "promql"'),
    "annotation key": (FRAME, '"iconColor"', '"color"'),
    "annotation format": (FRAME, '"titleFormat"', '"title"'),
    "panel type": (STAT, '"type": "stat"', '"type": "singlestat"'),
    "panel key": (STAT, '"gridPos"', '"gridpos"'),
    "query key": (STAT, '"legendFormat"', '"legend"'),
    "stat option": (STAT, '"graphMode": "none"', '"graphMode": "off"'),
    "value mapping": (STAT, '"type": "range"', '"type": "between"'),
    "chart option": (CHART, '"showLegend"', '"showlegend"'),
    "chart field": (CHART, '"mode": "normal"', '"mode": "stacked"'),
    "override key": (CHART, '"custom.lineWidth"', '"custom.width"'),
    "override value": (CHART, '"fill": "dash"', '"fill": "dashed"'),
    "heatmap option": (WAITS, '"steps": 64', '"steps": "64"'),
    "frame topic": (WAITS, '"dataTopic": "annotations"', '"dataTopic": "annotation"'),
    "transformation topic": (WAITS, '"topic": "annotations"', '"topic": "annotation"'),
    "table field": (TABLE, '"noValue"', '"novalue"'),
}


def parts():
    for name, board in BOARDS.items():
        yield name, board | {"panels": []}
        for panel in board["panels"]:
            yield f"{name}: {panel['title']}", panel
    for name, (part, right, wrong) in MISTAKES.items():
        assert right in json.dumps(part)
        yield name, json.loads(json.dumps(part).replace(right, wrong))


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """By part. One run of the compiler checks them all, each on a line of its own."""
    modules = TOOLS / "grafana-schema/node_modules"
    compiler = require(modules / "typescript/bin/tsc", "make monitoring-tools")
    folder = tmp_path_factory.mktemp("schema")
    (folder / "node_modules").symlink_to(modules)
    shutil.copy(Path(__file__).with_name("schema.ts"), folder)
    lines = {
        name: f"const _{n}: Kinds['{part.get('type', 'dashboard')}'] = {json.dumps(part)};"
        for n, (name, part) in enumerate(parts())
    }
    source = [*lines.values(), "import type { Kinds } from './schema';"]
    (folder / "parts.ts").write_text("\n".join(source))
    flags = "--noEmit --strict --skipLibCheck --module esnext --moduleResolution bundler"
    command = [require("node"), compiler, *flags.split(), "--lib", "es2022", "parts.ts"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not run.stderr
    found = {}
    for file, line, message in re.findall(r"^(\S+)\((\d+),\d+\): (.*)", run.stdout, re.MULTILINE):
        name = list(lines)[int(line) - 1] if file == "parts.ts" else file
        found.setdefault(name, []).append(message)
    return found


def test_the_dashboards_fit_the_schema(errors):
    assert {name: found for name, found in errors.items() if name not in MISTAKES} == {}


def test_every_kind_of_mistake_is_caught(errors):
    assert MISTAKES.keys() - errors.keys() == set()
