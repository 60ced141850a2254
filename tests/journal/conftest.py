import pytest

from tests.journal.feed import Stepped


@pytest.fixture
def file(tmp_path):
    return tmp_path / "j.db"


@pytest.fixture
def run(tmp_path):
    """`run(**settings)`: a sidecar's journal, by default at `file`."""
    runs = []

    def run(**settings):
        runs.append(Stepped(tmp_path, **settings))
        return runs[-1]

    yield run
    for each in runs:
        each.stop()


@pytest.fixture
def errors(caplog):
    """`errors()`: the fields of each error that was logged."""
    return lambda: [entry.fields for entry in caplog.records if entry.levelname == "ERROR"]
