"""Real processes under steady load."""

import contextlib
import itertools
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from tests.e2e.processes import clean_environment, eventually, fake_engine, free_addresses
from tests.programs import ROOT, require
from tests.replacement.load import steady_load

SIDECAR = [sys.executable, "-m", "sidecar"]


class Service:
    def __init__(self, folder, engine):
        self.listen, self.admin = free_addresses(2)
        self.url, self.engine, self.state = f"http://{self.listen}", engine, folder / "state"
        self.config, self.log = folder / "sidecar.yaml", folder / "sidecar.log"
        self.environment = {"SIDECAR_STATE_DIR": self.state, "SIDECAR_CONFIG": self.config}
        self.processes = []
        self.configure()

    def configure(self, more="admission: {max_concurrency: 3}"):
        addresses = f"listen: {self.listen}\nadmin_listen: {self.admin}"
        self.config.write_text(f"upstreams: [{{url: '{self.engine}'}}]\n{addresses}\n{more}\n")

    def run(self, *command, **environment):
        with self.log.open("ab") as log:
            environment = clean_environment(**self.environment, **environment)
            process = psutil.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def serve(self, *flags, **environment):
        started = self.log.read_text().count("listening") if self.log.exists() else 0
        process = self.run(*SIDECAR, "serve", *flags, **environment)
        eventually(lambda: self.log.read_text().count("listening") > started, "a start")
        return process

    def adopt_detached(self):
        """The process that the last replacement named."""
        pid = int(re.findall(r"replaced.*by\W+(\d+)", self.log.read_text())[-1])
        self.processes.append(process := psutil.Process(pid))
        return process


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def stop(process):
    process.terminate()
    eventually(lambda: has_ended(process), "its end")


@pytest.fixture
def service(tmp_path):
    with fake_engine(tmp_path, "--slots", 16, "--step", "5ms") as (engine, _):
        yield (service := Service(tmp_path, engine))
        for process in service.processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
            if isinstance(process, psutil.Popen):
                process.wait()


def test_ten_replacements_fail_no_request_and_keep_to_the_limit(service):
    service.serve("--replace")
    with steady_load(service.url) as load:
        for _ in range(10):
            service.serve("--replace")
            load.goes_on()
        assert [process.wait(60) for process in service.processes[:-1]] == [0] * 10
    teams = httpx.get(f"http://{service.admin}/api/teams", trust_env=False).json()["teams"]
    stop(service.processes[-1])
    load.is_whole_in(service.state)
    assert teams["anonymous"]["requests"] == len(load.served)
    truth = httpx.get(f"{service.engine}/simulated/requests", trust_env=False).json()["requests"]
    changes = [(r["received_at"], 1) for r in truth] + [(r["last_output_at"], -1) for r in truth]
    assert max(itertools.accumulate(change for _, change in sorted(changes))) == 3
    assert not re.search("ERROR|WARN|Traceback", service.log.read_text(), re.IGNORECASE)


@pytest.mark.parametrize("flags", [[], ["--detach"]])
def test_a_replacement_with_a_bad_config_changes_nothing(service, flags):
    old = service.serve()
    with steady_load(service.url) as load:
        for bad, code in ("admision: {}", 2), (f"tls: {{cert_file: {service.config}}}", 2):
            service.configure(bad)
            assert service.run(*SIDECAR, "serve", "--replace", *flags).wait(60) == code
            load.goes_on()
        service.configure()
        taken = service.engine.removeprefix("http://")
        command = *SIDECAR, "serve", "--replace", "--admin-listen", taken, *flags
        assert service.run(*command).wait(60) == 1
    stop(old)
    load.is_whole_in(service.state)


def unit_command(name):
    unit = (ROOT / "deploy/systemd/llm-slo-sidecar.service").read_text()
    words = shlex.split(re.search(f"^{name}=(.*)", unit, re.MULTILINE)[1])
    assert (Path(words[0]).name, words[-2]) == ("sidecar", "--config")
    return [*SIDECAR, *words[1:-2]]


def test_the_units_reload_tells_systemd_of_the_new_process(service, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{tmp_path.name}{service.listen}")
        systemd.settimeout(60)
        notify = {"NOTIFY_SOCKET": f"@{tmp_path.name}{service.listen}"}
        old = service.run(*unit_command("ExecStart"), **notify)
        assert systemd.recv(99) == b"READY=1"
        with steady_load(service.url) as load:
            reload = service.run(*unit_command("ExecReload"), **notify, MAINPID=old.pid)
            assert (reload.wait(60), old.wait(60)) == (0, 0)
            new = service.adopt_detached()
        assert (systemd.recv(99), systemd.recv(99)) == (b"MAINPID=%d" % new.pid, b"READY=1")
    stop(new)
    load.is_whole_in(service.state)


def test_a_reload_that_finds_no_sidecar_starts_none(service):
    assert service.run(*unit_command("ExecReload"), MAINPID=1).wait(60) == 1
    assert "none was replaced" in service.log.read_text()


def test_systemds_sockets_are_served_and_handed_on(service):
    program = require("systemd-socket-activate", "apt-get install systemd")
    passed = [f"--setenv={name}" for name in (*service.environment, "PYTHONPATH")]
    sockets = "-l", service.admin, "-l", service.listen
    old = service.run(program, *sockets, *passed, *SIDECAR, "serve", PYTHONPATH=ROOT)
    eventually(lambda: service.log.read_text().count("Listening on") == 2, "the sockets")
    with steady_load(service.url) as load:
        new = service.serve("--replace")
        assert old.wait(60) == 0
    stop(new)
    load.is_whole_in(service.state)


def test_a_connection_waits_through_a_restart_in_a_socket_that_systemd_keeps(service):
    with socket.create_server(("127.0.0.1", 0)) as kept:
        url = f"http://127.0.0.1:{kept.getsockname()[1]}"
        script = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 0</dev/null'
        environment = clean_environment(**service.environment)

        def start():
            command = ["sh", "-c", script, "sh", *SIDECAR, "serve"]
            options = {"cwd": ROOT, "env": environment, "stderr": subprocess.DEVNULL}
            service.processes.append(process := psutil.Popen(command, stdin=kept, **options))
            return process

        old = start()
        with steady_load(url, callers=1) as load:
            stop(old)
            new = start()
    stop(new)
    load.is_whole_in(service.state)
