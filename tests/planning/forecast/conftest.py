import math

import pytest

from sidecar.planning.forecast import sizing


@pytest.fixture
def size_in_proportion(monkeypatch):
    """Replaces plan's searches, which are slow, for tests of what is done with their answers."""

    def install(fewest, noise=lambda: 0):
        def on_stretch(_study, scenario, _near, least):
            return max(math.ceil(fewest * scenario.demand) + noise(), least)

        monkeypatch.setattr(sizing, "fewest_replicas", lambda *_: fewest)
        monkeypatch.setattr(sizing, "fewest_on_stretch", on_stretch)

    return install
