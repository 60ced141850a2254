import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from tests.scheduling.desk import OVERFLOW


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(text, *options):
        if text is not None:
            Path("c.yaml").write_text(text)
        return CliRunner().invoke(app, ["check", "c.yaml", *options])

    return check


def test_a_valid_file_is_summarised(check):
    result = check("upstreams: [{url: 'http://localhost:1'}]\ndefault_class: batch")
    assert result.exit_code == 0
    assert result.stdout.startswith("c.yaml is valid.\nupstream: http://localhost:1\n")
    assert "class batch (default): 95% within completion 1h\n" in result.stdout


def test_the_summary_says_what_may_leave(check):
    result = check(json.dumps({"admission": {"max_concurrency": "auto"}, "overflow": OVERFLOW}))
    assert result.stdout.splitlines()[-3:] == [
        "limit: auto; the rest wait in priority order",
        "overflow: interactive from any tenant may leave for https://remote.invalid",
        "overflow's daily cap: none",
    ]


def test_json_holds_every_setting_in_base_units(check):
    result = check("retry_window: 2m\nlimits: {max_request_bytes: 1KiB}", "--json")
    report = json.loads(result.stdout)
    config = report["config"]
    assert (result.exit_code, report["valid"]) == (0, True)
    assert (config["retry_window"], config["limits"]["max_request_bytes"]) == (120, 1024)
    assert config["listen"] == "127.0.0.1:8800"


def test_the_printed_settings_are_themselves_a_config(check):
    text = (Path(__file__).parents[1] / "config" / "example.yaml").read_text()
    report = json.loads(check(text, "--json").stdout)
    assert json.loads(check(json.dumps(report["config"]), "--json").stdout) == report


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_credentials_are_never_printed(check, options):
    output = check("upstreams: [{url: 'http://me:hunter2@localhost:1'}]", *options).output
    assert "localhost:1" in output
    assert "hunter2" not in output


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("\nlisen: a:1", "c.yaml:2: lisen: unknown key; did you mean 'listen'?"),
        (None, "c.yaml: No such file or directory"),
    ],
)
def test_bad_input_exits_2_with_one_message(check, text, error):
    result = check(text)
    assert (result.exit_code, result.stdout, result.stderr) == (2, "", f"error: {error}\n")
    result = check(text, "--json")
    assert (result.exit_code, json.loads(result.stdout)) == (2, {"valid": False, "error": error})


def test_only_the_file_is_checked(check, monkeypatch):
    monkeypatch.setenv("SIDECAR_LISTEN", "junk")
    assert check("").exit_code == 0
