import pytest

from tests.programs import require


@pytest.mark.parametrize(("ci", "outcome"), [("", "Skipped"), ("true", "Failed")])
def test_an_absent_program_skips_except_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    # Both are caught, or a wrong skip would skip this test too.
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as raised:
        require("no-such-program", "make it")
    assert raised.typename == outcome
    assert str(raised.value) == "no-such-program is not installed; to get it: make it"
