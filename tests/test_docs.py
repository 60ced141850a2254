"""The manual says what the code does."""

import re
import subprocess
import sys

import msgspec
import pytest
import yaml

from sidecar.config import load_config, parse_config
from sidecar.record import Cause, Outcome, Record, TaskRecord
from sidecar.telemetry.catalogue import CATALOGUE
from tests.programs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read(name):
    return (ROOT / "docs/reference" / name).read_text()


def yaml_examples(text):
    return re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)


def key_paths(document, at=()):
    if not isinstance(document, dict) or at == ("classes",):
        return {at}
    return {at}.union(*(key_paths(value, (*at, key)) for key, value in document.items()))


def test_the_metrics_table_is_current():
    subprocess.run([sys.executable, ROOT / "scripts/update-metrics-doc", "--check"], check=True)


def test_the_listed_defaults_are_every_setting_and_its_default(tmp_path):
    listed = yaml_examples(read("configuration.md"))[0]
    (tmp_path / "listed.yaml").write_text(listed)
    defaults = msgspec.to_builtins(parse_config({}), enc_hook=str)
    assert msgspec.to_builtins(load_config(tmp_path / "listed.yaml", {}), enc_hook=str) == defaults
    assert key_paths(yaml.safe_load(listed)) == key_paths(defaults)


def test_every_field_outcome_and_cause_is_explained():
    quoted = set(
        re.findall(r"`(\w+)`", read("record.md") + read("timing.md") + read("verdicts.md"))
    )
    fields = {f.encode_name for kind in (Record, TaskRecord) for f in msgspec.structs.fields(kind)}
    assert {*fields, *Outcome, *Cause} - quoted == set()


@each_page
def test_every_example_config_is_valid(page, tmp_path):
    for example in yaml_examples(page.read_text()):
        (tmp_path / "example.yaml").write_text(example)
        assert load_config(tmp_path / "example.yaml", {}).classes


@each_page
def test_every_metric_named_exists(page):
    names = re.findall(r"(llm_sidecar_\w+?)(?:_bucket|_sum|_count)?\b", page.read_text())
    assert set(names) <= {metric.name for metric in CATALOGUE}


@each_page
def test_every_link_resolves(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
