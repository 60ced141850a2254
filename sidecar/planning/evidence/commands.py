"""Runs the user's own commands, exactly as written: nothing is substituted into them."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Ending(NamedTuple):
    # None if it could not start, or ran out of time.
    status: int | None
    # Fit for a package: it holds nothing that the command wrote.
    problem: str | None = None
    # For the terminal only.
    last_words: str = ""


def as_text(command: Sequence[str]) -> str:
    return command[0].strip() if len(command) == 1 else shlex.join(command)


class Shell(NamedTuple):
    # The plan's folder, where its paths start and its commands run.
    home: Path
    timeout: float

    def missing_program(self, command: Sequence[str]) -> str | None:
        """Only where it is certain. A shell's line may start with anything."""
        program = command[0]
        if len(command) == 1:
            if not (script := re.match(r"\s*(\.{0,2}/[\w./-]+)(?:\s|$)", program)):
                return None
            program = script[1]
        found = shutil.which(self.home.absolute() / program if "/" in program else program)
        return None if found else program

    def files_named(self, command: Sequence[str]) -> list[Path]:
        """Its words that are relative paths of files."""
        words = re.findall(r"[\w./-]+", command[0]) if len(command) == 1 else command
        relative = (Path(word) for word in words if not word.startswith("/"))
        # Unlike `Path.is_file`, this takes an argument that is too long to be a name.
        return [path for path in relative if os.path.isfile(self.home / path)]  # noqa: PTH113

    def run(
        self, command: Sequence[str], given: str = "", kill_when_late: bool = True, **variables: str
    ) -> Ending:
        """It blocks. `given` is the command's standard input."""
        # A file, because a server that the command leaves running would hold a pipe open for ever.
        with tempfile.TemporaryFile() as errors:
            try:
                process = subprocess.Popen(
                    ["/bin/sh", "-c", command[0]] if len(command) == 1 else command,
                    cwd=self.home,
                    env=os.environ | variables,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    # So that Ctrl-C reaches neither a restart nor the server that it starts.
                    start_new_session=True,
                )
                process.communicate(given.encode(errors="replace"), self.timeout)
            except OSError as error:
                return Ending(None, f"could not be run ({error.strerror})")
            except subprocess.TimeoutExpired:
                late = f"did not end within {self.timeout:g} s"
                if not kill_when_late:
                    return Ending(None, f"{late}, and was left running as process {process.pid}")
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                return Ending(None, late)
            if (status := process.returncode) == 0:
                return Ending(0)
            errors.seek(0)
            last_line = errors.read()[-300:].decode(errors="replace").strip().rpartition("\n")[2]
            how = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
            return Ending(status, how, last_line)
