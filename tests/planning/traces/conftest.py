import pytest

from sidecar.planning.traces import ReadOptions, TraceError, load_trace


@pytest.fixture
def load(tmp_path):
    """Saves text or bytes as a file, and reads that."""

    def load(content, name="trace.csv", **options):
        file = tmp_path / name
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_trace([file], ReadOptions(**options))

    return load


@pytest.fixture
def refusal(load):
    def refusal(content, name="trace.csv", **options):
        with pytest.raises(TraceError) as caught:
            load(content, name, **options)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return refusal
