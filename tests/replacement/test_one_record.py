"""What the commands make of the journals of real processes that overlapped."""

import json

import httpx
import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from tests.e2e.processes import free_addresses
from tests.replacement import test_processes
from tests.replacement.load import steady_load
from tests.replacement.test_processes import stop
from tests.wire import CHAT

service = test_processes.service
PRICES = "prices: {currency: USD, as_of: 2026-01-01, gpu_hour: 3600}"


def output(service, *arguments):
    environment = {name: str(value) for name, value in service.environment.items()}
    result = CliRunner().invoke(app, arguments, env=environment, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def rows(service, *flags):
    return [json.loads(line) for line in output(service, "export", *flags).splitlines()]


def over_its_months(service, records):
    months = {each["received_at"][:7] for each in records}
    found = (output(service, "report", "--month", month, "--json") for month in months)
    return sum(json.loads(each)["overall"]["requests"] for each in found)


def test_two_sidecars_that_overlap_have_one_history(service):
    listen, admin = free_addresses(2)
    both = service.serve(), service.serve("--listen", listen, "--admin-listen", admin)
    with httpx.Client(trust_env=False) as http:
        for number in range(33):
            url = f"http://{listen}" if number % 11 == 5 else service.url
            body = {"messages": [{"role": "user", "content": str(number)}], "max_tokens": 2}
            http.post(url + CHAT, json=body | {"model": "simulated"}).raise_for_status()
    for process in both:
        stop(process)
    assert len(rows(service, str(service.state / "journals/journal-2.db"))) == 3
    records = rows(service)
    times = [each["received_at"] for each in records]
    assert (len(times), times) == (33, sorted(times))
    assert json.loads(output(service, "report", "--json"))["arrivals"]["count"] == 33
    assert over_its_months(service, records) == 33
    plan = json.loads(output(service, "plan", "--service-rate", "60/s", "--json"))
    assert plan["simulated"]["calls"] == 33
    assert output(service, "explain", records[5]["id"])


def test_a_journal_written_across_replacements_counts_everything_once(service):
    service.configure(f"admission: {{max_concurrency: 3}}\n{PRICES}")
    service.serve()
    with steady_load(service.url) as load:
        for _ in range(3):
            service.serve("--replace")
            load.goes_on()
    stop(service.processes[-1])
    records, text = rows(service), output(service, "report", "--json")
    report = json.loads(text)
    assert sorted(each["id"] for each in records) == sorted(load.served)
    assert report["service"]["overall"]["outcomes"]["completed"] == len(records)
    assert report["arrivals"]["count"] == over_its_months(service, records) == len(records)
    assert "sidecar_restart" not in text
    assert report["missing"] == report["incidents"] == []
    seconds = report["service"]["observed_s"]
    assert report["cost"]["replica_hours"] * 3600 == pytest.approx(seconds, abs=0.01)
    assert report["teams"]["anonymous"]["slot_s"] <= 3 * seconds
    samples = [json.dumps(each) for each in rows(service, "--table", "samples")]
    assert len(set(samples)) == len(samples) > 0
