import importlib.util

import pytest
import typer
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.cli.trace_options import TraceFlags


@pytest.fixture
def complaint(tmp_path, capsys):
    def complaint(content="", **flags):
        (file := tmp_path / "t.csv").write_text(content)
        with pytest.raises(typer.Exit) as caught:
            TraceFlags(**flags).read([file])
        assert caught.value.exit_code == 2
        return capsys.readouterr().err

    return complaint


def test_columns_are_mapped(tmp_path):
    (file := tmp_path / "t.csv").write_text("a,b=c\n0,7\n2000,8\n")
    trace = TraceFlags(column=["time=a", "input_tokens = b=c"], time_unit="ms").read([file])
    assert trace.requests.select("at", "input_tokens").rows() == [(0, 7), (2, 8)]


def test_a_bad_mapping(complaint):
    assert "FIELD=NAME" in complaint(column=["time"])
    assert "given twice" in complaint(column=["time=a", "time=b"])


def test_a_cell_is_shown_short_and_inert(complaint):
    said = complaint(f"time,isl\n1,\x1b[2J{'x' * 500}\n")
    assert "\x1b" not in said
    assert "x" * 50 not in said
    assert "row 2" in said


@pytest.mark.parametrize("command", ["report", "replay", "ramp", "evidence", "plan", "forecast"])
def test_without_the_plan_extra(command, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    result = CliRunner().invoke(app, [command, "t.csv"])
    assert result.exit_code == 2
    assert "pip install 'llm-slo-sidecar[plan]'" in result.stderr
