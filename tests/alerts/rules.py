"""The shipped rule files, and the programs that run them."""

import subprocess

import yaml

from tests.programs import ROOT, TOOLS, require

FOLDER = ROOT / "alerts"
RULE_FILES = sorted(FOLDER.glob("*.rules.yml"))
TEST_FILES = sorted(FOLDER.glob("*.test.yml"))
VERSIONS = ("system", "prometheus3")


def load(path):
    return yaml.load(path.read_text(), yaml.CSafeLoader)


RULES = [rule for file in RULE_FILES for group in load(file)["groups"] for rule in group["rules"]]
ALERTS = [rule for rule in RULES if "alert" in rule]


def group_names(files):
    return [group["name"] for file in files for group in load(file)["groups"]]


def program(name, version="system"):
    if version == "system":
        return require(name, "apt-get install prometheus prometheus-alertmanager")
    return require(TOOLS / "prometheus3/bin" / name, "make monitoring-tools")


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
