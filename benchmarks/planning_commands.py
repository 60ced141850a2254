"""Runs a planning command as a user would."""

import json
import os
import subprocess
import sys
from typing import Any


def answer_of(state: str, *arguments: object) -> Any:
    """What it prints with `--json`. Its progress goes to this standard error."""
    command = [sys.executable, "-m", "sidecar", *map(str, arguments), "--json"]
    environment = os.environ | {"SIDECAR_STATE_DIR": state}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False).stdout
    if not output:
        raise SystemExit(f"sidecar {arguments[0]} gave no answer")
    return json.loads(output)
