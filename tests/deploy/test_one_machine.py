"""The systemd unit and its configs, and the Open WebUI recipe."""

import re
import shutil
import subprocess
import sys

import pytest

from sidecar.config import load_config
from sidecar.ledger.classes import Classifier
from sidecar.ledger.hints import Hints
from sidecar.stream.ask import Ask
from tests.deploy.tools import DEPLOY
from tests.programs import require

UNIT = DEPLOY / "systemd/llm-slo-sidecar.service"


def test_systemd_has_nothing_to_say_against_the_units(tmp_path):
    socket = shutil.copy(UNIT.with_suffix(".socket"), tmp_path)
    text = UNIT.read_text().replace("/opt/llm-slo-sidecar/bin/sidecar", sys.executable)
    (tmp_path / UNIT.name).write_text(text)
    command = [require("systemd-analyze", "apt-get install systemd"), "verify", "--man=no"]
    result = subprocess.run(
        [*command, tmp_path / UNIT.name, socket], capture_output=True, text=True
    )
    # A key that it does not know is only a warning.
    assert UNIT.stem not in result.stderr
    assert result.returncode == 0


@pytest.mark.parametrize("engine", ["ollama", "llama-server"])
def test_systemd_waits_for_the_drain(engine):
    shutdown = load_config(DEPLOY / f"systemd/{engine}.yaml", {}).shutdown
    patience = int(re.search(r"^TimeoutStopSec=(\d+)$", UNIT.read_text(), re.MULTILINE)[1])
    assert patience > shutdown.delay + shutdown.drain


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("", "interactive"),
        ("query_generation", "interactive"),
        ("title_generation", "batch"),
        ("tags_generation", "batch"),
        ("follow_up_generation", "batch"),
        ("autocomplete_generation", "autocomplete"),
    ],
)
def test_open_webuis_background_calls_are_classed(task, expected):
    classifier = Classifier(load_config(DEPLOY / "open-webui/sidecar.yaml", {}))
    assert (
        classifier.choose("/api/chat", Ask(), {"x-openwebui-task": task}, Hints(), None) == expected
    )
