"""Programs and files that some tests need, and that `make test` does not install."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TOOLS = ROOT / ".tools"


def require(what: str | Path, install: str | None = None) -> str:
    """The path of a program on PATH (given a name) or of a file (given a Path).

    Without it the test skips, but fails in CI, where a skip would hide that nothing was tested.
    """
    found = shutil.which(what) if isinstance(what, str) else what.exists() and str(what)
    if found:
        return found
    reason = f"{Path(what).name} is not installed" + (f"; to get it: {install}" if install else "")
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
