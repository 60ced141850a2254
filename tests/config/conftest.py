from pathlib import Path

import pytest

from sidecar.config import load_config


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads settings from a file named `c.yaml`, variables and flags."""
    monkeypatch.chdir(tmp_path)

    def load(text="", environ=None, flags=None):
        path = Path("c.yaml")
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, environ or {}, flags)

    return load
