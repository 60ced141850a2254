"""No dashboard, rule, manifest or page names a metric that the catalogue lacks."""

import re

import pytest

from sidecar.telemetry.catalogue import CATALOGUE, PREFIX
from tests.programs import ROOT

PLACES = ("README.md", "docs", "dashboards", "alerts", "deploy")
NAMES = {metric.name for metric in CATALOGUE} | {
    metric.name + suffix
    for metric in CATALOGUE
    if metric.kind == "histogram"
    for suffix in ("_bucket", "_sum", "_count")
}
# With the wildcard or the choice that follows it, if it is a pattern.
FULL_NAME = re.compile(r"[\w:]*llm_sidecar[_:][\w:]*(\*|\.[*+]|\([\w|]+\)\w*)?")
# Prose leaves the prefix off. These endings mark such a word as a metric rather than a setting.
SHORT_NAME = re.compile(r"`([a-z][a-z_]*_(?:total|seconds|ratio))[`{]")
RECORDED = re.compile(r"""^[\s-]*record:\s*["']?([\w:]+)""", re.MULTILINE)
# The name under which prometheus-adapter serves a series to an HPA.
ADAPTED = re.compile(r"name: \{matches: .*, as: (\w+)\}")
# Keys of `plan`'s JSON that end as a metric does.
NOT_METRICS = {"drain_seconds", "prefix_hit_ratio"}


def texts(root):
    paths = [path for place in PLACES for path in (root / place, *(root / place).rglob("*"))]
    return {
        str(path.relative_to(root)): path.read_text(errors="replace")
        for path in paths
        if path.is_file() and path.suffix not in (".pyc", ".png")
    }


def is_known(match, known):
    name, pattern = match[0].rstrip(":"), match[1] or ""
    stem = name.removesuffix(pattern)
    if pattern.startswith("("):
        choices, _, tail = pattern[1:].partition(")")
        return all(stem + choice + tail in known for choice in choices.split("|"))
    if pattern or name.endswith("_"):
        return any(other.startswith(stem) for other in known)
    return name in known


def unknown_names(root):
    files = texts(root)
    # A recording rule's name is good wherever it is used, and its expression is checked as text.
    known = NAMES | {name for text in files.values() for name in RECORDED.findall(text)}
    adapted = {name for text in files.values() for name in ADAPTED.findall(text)}
    unknown = []
    for path, text in files.items():
        # In JSON, the n of an escaped newline would run into the name after it.
        full = FULL_NAME.finditer(text.replace("\\n", " "))
        here = known | adapted if path.startswith("deploy/autoscaling/") else known
        unknown += [f"{path}: {match[0]}" for match in full if not is_known(match, here)]
        if path.endswith(".md"):
            short = {n for n in SHORT_NAME.findall(text) if not n.startswith(PREFIX)} - NOT_METRICS
            unknown += [
                f"{path}: {n}" for n in short if not any(k.endswith(f"_{n}") for k in known)
            ]
    return sorted(set(unknown))


def test_every_metric_named_is_in_the_catalogue():
    assert unknown_names(ROOT) == []


@pytest.mark.parametrize("place", PLACES)
def test_every_place_exists_to_be_checked(place):
    assert any(path.startswith(place) for path in texts(ROOT))


def write(root, path, text):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text(text)


@pytest.mark.parametrize(
    ("path", "text", "name"),
    [
        ("README.md", "Watch `%s`.", "llm_sidecar_waits_seconds"),
        ("docs/a.md", "Watch `%s`.", "engine_evictions_total"),
        ("docs/a.md", "See `%s`.", "llm_sidecar_tpu_*"),
        ("dashboards/a.json", '{"expr": "sum(\\n%s)"}', "llm_sidecar_arrivals"),
        ("dashboards/a.json", '{"expr": "rate(%s[5m])"}', "llm_sidecar_oldest_wait_seconds_bucket"),
        ("alerts/a.rules.yml", "expr: %s > 0", "job:llm_sidecar_never_recorded:sum"),
        ("alerts/a.rules.yml", 'expr: {__name__=~"%s"}', "llm_sidecar_(arrivals|leavers)_total"),
        ("deploy/chart/templates/a.yaml", 'query: %s{job="a"}', "llm_sidecar_queue_depth"),
    ],
)
def test_a_wrong_name_is_found(tmp_path, path, text, name):
    write(tmp_path, path, text % name)
    assert unknown_names(tmp_path) == [f"{path}: {name}"]


def test_right_names_patterns_and_recorded_names_pass(tmp_path):
    write(tmp_path, "alerts/a.rules.yml", "- record: job:llm_sidecar_arrivals:rate5m\n")
    text = """`llm_sidecar_`, llm_sidecar_gpu_*, llm_sidecar_engine_.+, `wait_seconds`,
        llm_sidecar_wait_seconds_bucket: llm_sidecar_(arrivals|outcomes)_total,
        job:llm_sidecar_arrivals:rate5m."""
    write(tmp_path, "docs/a.md", text)
    assert unknown_names(tmp_path) == []


def test_the_adapters_name_is_good_only_beside_the_hpa(tmp_path):
    write(tmp_path, "deploy/autoscaling/a.yaml", 'name: {matches: "^a$", as: llm_sidecar_wanted}')
    for path in ("deploy/autoscaling/hpa.yaml", "alerts/a.rules.yml"):
        write(tmp_path, path, "llm_sidecar_wanted")
    assert unknown_names(tmp_path) == ["alerts/a.rules.yml: llm_sidecar_wanted"]
