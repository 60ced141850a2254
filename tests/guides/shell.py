"""Types a guide's commands into one shell, as a reader would, but on free ports."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import psutil

from benchmarks.ports import free_address
from tests.e2e.processes import clean_environment
from tests.programs import ROOT

# Engines, the sidecar, Prometheus and Alertmanager.
PORTS = ("8000", "8001", "8800", "8801", "9090", "9093")


def commands_of(guide):
    """Its ```sh blocks, in order."""
    text = (ROOT / "docs/guides" / f"{guide}.md").read_text()
    return re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


class Shell:
    """Variables, the folder and background jobs last from one `run` to the next."""

    def __init__(self, folder, programs=Path(sys.executable).parent):
        self.folder, self.address = folder, {port: free_address() for port in PORTS}
        self.environment = clean_environment(
            PATH=f"{programs}:/usr/local/bin:/usr/bin:/bin",
            SIDECAR_LISTEN=self.address["8800"],
            SIDECAR_ADMIN_LISTEN=self.address["8801"],
            SIDECAR_STATE_DIR=str(folder / "state"),
            COLUMNS="120",
            no_proxy="*",
        )
        self._runs, self._bash = 0, None

    def run(self, commands):
        """What they printed. It fails the test if one of them fails."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._bash = self._bash or subprocess.Popen(
            ["bash", "-eo", "pipefail"], cwd=self.folder, env=self.environment, **pipes
        )
        self._runs += 1
        script, log = (self.folder / f".{self._runs}.{kind}" for kind in ("sh", "log"))
        ports = rf"127\.0\.0\.1:({'|'.join(PORTS)})\b"
        script.write_text(re.sub(ports, lambda found: self.address[found[1]], commands))
        self._bash.stdin.write(f"source '{script}' </dev/null >'{log}' 2>&1; echo done\n")
        self._bash.stdin.flush()
        assert self._bash.stdout.readline() == "done\n", f"{commands}\n{log.read_text()}"
        return log.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # A detached sidecar is no child, but has this shell's state folder.
        state = self.environment["SIDECAR_STATE_DIR"]
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("SIDECAR_STATE_DIR") == state:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        if self._bash:
            self._bash.communicate()
