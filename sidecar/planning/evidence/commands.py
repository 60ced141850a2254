"""Runs the user's own commands, exactly as written: nothing is substituted into them."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

_LAST_WORDS_BYTES = 300


@dataclass(frozen=True)
class CommandResult:
    # None if it could not start, or ran out of time.
    status: int | None
    # Fit for a package: it holds nothing that the command wrote.
    problem: str | None = None
    # For the terminal only.
    last_words: str = ""


def as_text(command: Sequence[str]) -> str:
    return command[0].strip() if len(command) == 1 else shlex.join(command)


def is_runnable(command: Sequence[str], home: Path) -> bool:
    """False only where it is certain. A shell's line may start with anything."""
    program = command[0]
    if len(command) == 1:
        script = re.match(r"\s*(\.{0,2}/[\w./-]+)(?:\s|$)", program)
        if script is None:
            return True
        program = script[1]
    return shutil.which(str(home.absolute() / program) if "/" in program else program) is not None


def files_named(command: Sequence[str], home: Path) -> list[Path]:
    """Its words that are relative paths of files."""
    words = re.findall(r"[\w./-]+", command[0]) if len(command) == 1 else command
    relative = (Path(word) for word in words if not word.startswith("/"))
    # Unlike `Path.is_file`, this takes an argument that is too long to be a name.
    return [path for path in relative if os.path.isfile(home / path)]  # noqa: PTH113


def run_command(
    command: Sequence[str],
    home: Path,
    timeout: float,
    *,
    given: bytes = b"",
    variables: Mapping[str, str] | None = None,
    kill_when_late: bool = True,
) -> CommandResult:
    """It blocks. `given` is the command's standard input."""
    # Files, because a server that the command leaves running would hold a pipe open for ever.
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as errors:
        source.write(given)
        source.seek(0)
        try:
            process = subprocess.Popen(
                ["/bin/sh", "-c", command[0]] if len(command) == 1 else command,
                cwd=home,
                env={**os.environ, **(variables or {})},
                stdin=source,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                # So that Ctrl-C reaches neither a restart under way nor the server that it starts.
                start_new_session=True,
            )
        except OSError as error:
            return CommandResult(None, f"could not be run ({error.strerror})")
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            if kill_when_late:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            left = "" if kill_when_late else f", and was left running as process {process.pid}"
            return CommandResult(None, f"did not end within {timeout:g} s{left}")
        if status == 0:
            return CommandResult(0)
        size = os.fstat(errors.fileno()).st_size
        tail = os.pread(errors.fileno(), _LAST_WORDS_BYTES, max(size - _LAST_WORDS_BYTES, 0))
        last_line = tail.decode(errors="replace").strip().rpartition("\n")[2]
        how = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
        return CommandResult(status, how, last_line)
