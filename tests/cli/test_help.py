import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import sidecar.cli
from sidecar.cli import app
from sidecar.cli.contents import JOBS

ROOT = typer.main.get_command(app)


def commands_under(group, *path):
    for name, command in getattr(group, "commands", {}).items():
        yield " ".join([*path, name])
        yield from commands_under(command, *path, name)


def help_of(*words):
    result = CliRunner().invoke(app, [*words, "--help"], env={"COLUMNS": "120"})
    assert result.exit_code == 0
    return result.output


def test_the_commands_are_listed_under_their_jobs():
    first_words = [line.strip("╭─╮│ ").split("  ")[0] for line in help_of().splitlines()]
    expected = [
        word
        for job, names in JOBS.items()
        for word in (job, *names)
        if word in ROOT.commands or word == job
    ]
    assert [word for word in first_words if word in expected] == expected
    assert "Commands" not in first_words


@pytest.mark.parametrize("name", list(commands_under(ROOT)))
def test_every_command_shows_examples_whose_flags_parse(name):
    shown = help_of(*name.split()).partition("Example")[2].splitlines()[1:]
    examples = [line.strip() for line in shown if line.strip()]
    assert examples
    for example in examples:
        assert f"sidecar {name}" in example
        command, words = ROOT, shlex.split(example.rpartition("| ")[2])[1:]
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        # This raises for an unknown flag, a bad value, or too many or too few arguments.
        command.make_context(name, words)


@pytest.mark.parametrize("name", ["", *commands_under(ROOT)])
def test_no_flag_looks_as_if_it_took_a_value(name):
    shown = help_of(*name.split())
    assert "--help" in shown
    assert "<bool>" not in shown


@pytest.mark.parametrize("asks_for_help", [False, True])
def test_a_server_loads_no_other_command_and_no_examples(asks_for_help):
    program = "import sys, sidecar.cli; print(*sys.modules)"
    command = [sys.executable, "-c", program, "serve", *["--help"] * asks_for_help]
    root = Path(sidecar.cli.__file__).parents[2]
    loaded = subprocess.check_output(command, cwd=root, text=True).split()
    ours = {name.split(".")[2] for name in loaded if name.startswith("sidecar.cli.")}
    assert "contents" in ours if asks_for_help else ours == {"hangup", "common", "serve"}
