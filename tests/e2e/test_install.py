"""The installed package works away from the checkout. These tests need a package index."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from sidecar import __version__
from tests.e2e.processes import clean_environment
from tests.guides.shell import Shell, commands_of
from tests.programs import ROOT, require

CLONE = "./llm-slo-sidecar"
PINNED = dict.fromkeys(
    ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"), (ROOT / "constraints.txt").as_uri()
)
# Commands import lazily, so --version alone would miss a dependency that is not declared.
IMPORT_EVERYTHING = """
import importlib, pkgutil, sidecar
needs_extra = ("sidecar.planning.", "sidecar.fleet.store")
for module in pkgutil.walk_packages(sidecar.__path__, "sidecar."):
    if not module.name.startswith(("sidecar.__main__", *needs_extra)):
        importlib.import_module(module.name)
print(sidecar.__file__)
"""


def run(folder, *command):
    environment = clean_environment(**PINNED)
    environment.pop("PYTHONPATH", None)
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def wheel(folder):
    # By way of a source distribution, so that a file missing from either one shows.
    run(folder, sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    require("git")
    require(ROOT / ".git", "clone the repository")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.timeout(300)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_first_guide_runs_outside_the_checkout(source, tmp_path):
    """Every block runs as written, but for what pip installs. No browser opens the live page."""
    install, *steps, stop = commands_of("first-ten-minutes")
    assert CLONE in install
    with Shell(tmp_path) as shell:
        shell.environment.pop("PYTHONPATH", None)
        # Pip may need the developer's proxy. Not compiling saves most of its time.
        no_proxy = f"127.0.0.1,{os.environ.get('no_proxy', '')}"
        shell.environment |= PINNED | {"no_proxy": no_proxy, "PIP_COMPILE": "false"}
        shell.run(install.replace(CLONE, shlex.quote(str(source(tmp_path)))))
        assert shell.run("sidecar --version") == f"sidecar {__version__}\n"
        for where in ("command -v sidecar", f"python3 -c {shlex.quote(IMPORT_EVERYTHING)}"):
            assert Path(shell.run(where).strip()).is_relative_to(tmp_path / ".venv")
        _, doctor, config, serve, reply, listed, story, metrics = map(shell.run, steps)
        page = shell.run("curl -sSf http://127.0.0.1:8801/")
        shell.run(f"{stop}wait $sidecar")

    assert re.search(r"^Usable +yes$", doctor, re.M)
    assert doctor.splitlines()[-1].strip() == "sidecar serve --config sidecar.yaml"
    assert re.search(r"first_token: \S+  # 10 times what was measured", config)
    assert serve == ""
    assert reply.strip().endswith("data: [DONE]")
    [record] = json.loads(listed)["requests"]
    assert (record["outcome"], record["output_tokens"]) == ("completed", 32)
    assert record["wait_s"] is not None
    assert "Hello" not in listed
    assert "<html" in page
    assert re.search(r"about \S+ \w+ waiting in the engine", story)
    assert "It missed its target" in story
    counts = {k: float(n) for k, n in re.findall(r'verdict="(\w+)"} (\S+)', metrics)}
    assert counts["missed"]
    assert sum(counts.values()) == 14


@pytest.mark.parametrize(("package", "extra"), [("planning", "plan"), ("fleet", "fleet")])
def test_an_extra_declares_all_that_its_package_imports(package, extra):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"][extra]
    declared = {re.match(r"[\w.-]+", requirement)[0] for requirement in requirements}
    source = "".join(file.read_text() for file in (ROOT / "sidecar" / package).rglob("*.py"))
    imported = set(re.findall(r"^ *(?:from (\w+)[\w.]* import |import (\w+))", source, re.M))
    foreign = {a or b for a, b in imported} - sys.stdlib_module_names - {"sidecar"}
    providers = packages_distributions()
    assert foreign
    assert [m for m in foreign if declared.isdisjoint(map(str.lower, providers[m]))] == []
