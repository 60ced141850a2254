"""The installed package works away from the checkout. These tests need a package index."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from sidecar import __version__
from tests.e2e.processes import clean_environment
from tests.programs import ROOT, require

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
    locked = (ROOT / "constraints.txt").as_uri()
    environment = clean_environment(PIP_CONSTRAINT=locked, PIP_BUILD_CONSTRAINT=locked)
    environment.pop("PYTHONPATH", None)
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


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
def test_installs_and_runs_outside_the_checkout(source, tmp_path):
    venv = tmp_path / "venv"
    python = venv / "bin/python"
    run(tmp_path, sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(tmp_path, *pip, "install", "--no-compile", source(tmp_path))
    assert run(tmp_path, venv / "bin/sidecar", "--version") == f"sidecar {__version__}"
    assert Path(run(tmp_path, python, "-c", IMPORT_EVERYTHING)).is_relative_to(venv)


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
