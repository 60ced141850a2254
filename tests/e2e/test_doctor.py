"""The `doctor` command against both real servers."""

import json
import subprocess
import sys

from tests.e2e.clients import MODEL
from tests.e2e.processes import clean_environment
from tests.programs import ROOT


def doctor(*arguments):
    command = [sys.executable, "-m", "sidecar", "doctor", "--json", *arguments]
    report = json.loads(subprocess.check_output(command, cwd=ROOT, env=clean_environment()))
    observed = {t: f["available"] for t, f in report["findings"].items() if not f["inferred"]}
    return report, observed


def test_llama_server(llama_url):
    report, observed = doctor("--upstream", f"{llama_url}/v1")
    assert (report["engine"], report["model"]) == ("llamacpp", MODEL)
    assert report["version"]
    expected = {"stream_tokens": "yes", "cached_tokens": "yes", "engine_metrics": "yes"}
    assert observed.items() >= (expected | {"queue_time": "yes"}).items()


def test_llama_server_with_reasoning_and_no_metrics(llama_tools_url):
    report, observed = doctor("--upstream", llama_tools_url)
    assert observed["reasoning_split"] == "yes"
    assert report["findings"]["engine_metrics"]["fixes"] == ["start the engine with --metrics"]


def test_ollama(ollama_url):
    report, observed = doctor("--upstream", ollama_url, "--model", MODEL)
    assert (report["engine"], report["version"]) == ("ollama", "0.24.0")
    expected = {"stream_tokens": "yes", "cached_tokens": "no", "engine_metrics": "partly"}
    assert observed.items() >= expected.items()
