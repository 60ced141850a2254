"""The manual says what the code does."""

import re
import runpy
from functools import reduce

import msgspec
import pytest
import yaml

from sidecar.config import load_config, parse_config
from sidecar.observers import Workaround
from sidecar.record import Cause, Outcome, Record, TaskRecord
from sidecar.telemetry.catalogue import CATALOGUE
from tests.programs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GENERATED = ["settings.md", "commands.md", "metrics.md"]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read(name):
    return (ROOT / "docs/reference" / name).read_text()


def yaml_examples(text):
    return re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "scripts/update-reference"))


def key_paths(document, at=()):
    if not isinstance(document, dict):
        return {at}
    named = {"NAME" if at == ("classes",) else key: value for key, value in document.items()}
    return {at}.union(*(key_paths(value, (*at, key)) for key, value in named.items()))


@pytest.mark.parametrize("name", GENERATED)
def test_a_generated_page_is_current(generator, name):
    assert read(name) == generator["page"](name), "run `make generate`"


def test_every_setting_is_described_in_whole_sentences(generator):
    described = {setting.key: setting.description for setting in generator["settings"]()}
    in_use = key_paths(msgspec.to_builtins(parse_config({}), enc_hook=str)) - {()}
    assert {".".join(path) for path in in_use} - set(described) == {"classes.NAME"}
    assert {"upstreams[].name", "overflow.price.as_of"} < set(described)
    assert [key for key, text in described.items() if not re.fullmatch(r"[A-Z].+\.", text)] == []


def test_each_listed_default_can_be_written_in_a_file_and_changes_nothing():
    defaults = msgspec.to_builtins(parse_config({}), enc_hook=str)
    rows = re.findall(r"^\| `([a-z_.]+)` \|[^|]+\| `([^`]+)` \|", read("settings.md"), re.M)
    document = yaml.safe_load(yaml_examples(read("settings.md"))[0])
    for key, default in rows:
        *sections, last = key.split(".")
        if (*sections, last) in key_paths(defaults):
            section = reduce(lambda at, name: at.setdefault(name, {}), sections, document)
            section[last] = yaml.safe_load(default)
    assert {"listen", "classes", "limits", "timeouts"} < set(document)
    assert msgspec.to_builtins(parse_config(document), enc_hook=str) == defaults


def test_every_kind_of_workaround_is_listed_with_the_metrics():
    assert [kind for kind in Workaround if f"`{kind}`" not in read("metrics.md")] == []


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


def links_in(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())


def leads_somewhere(target, anchor):
    if not (anchor and target.exists()):
        return target.exists()
    prose = re.sub(r"^```.*?^```", "", target.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_resolves(page):
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links_in(page)]
    assert [target for target in targets if not leads_somewhere(*target)] == []


def test_every_page_that_the_code_or_a_rule_names_exists():
    folders = ("sidecar", "alerts", "deploy", "dashboards/source", "benchmarks", "examples")
    kinds = {".py", ".js", ".html", ".yml", ".yaml", ".service"}
    files = (f for name in folders for f in (ROOT / name).rglob("*") if f.suffix in kinds)
    pattern = r"(docs/[\w/-]+\.md)(?:#([\w-]+))?"
    named = {found for file in files for found in re.findall(pattern, file.read_text())}
    assert len(named) > 20
    assert [(path, at) for path, at in named if not leads_somewhere(ROOT / path, at)] == []


def test_the_readme_leads_to_every_page_and_every_picture_is_shown():
    linked = {
        page: {(page.parent / path).resolve() for path, _ in links_in(page)} for page in PAGES
    }
    assert {page.resolve() for page in PAGES[1:]} <= linked[PAGES[0]]
    assert {each.resolve() for each in (ROOT / "docs/images").iterdir()} <= set().union(
        *linked.values()
    )


def test_the_manual_stays_short():
    written = (page for page in PAGES if page.name not in GENERATED)
    assert sum(len(page.read_text().split()) for page in written) <= 30_000
