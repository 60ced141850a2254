"""The guide's frozen engine is paged, explained and seen to recover, on the real clock."""

import json

import pytest

from tests.guides.shell import Shell, commands_of


# The judge needs 15 s to open the incident, and 30 s to close it.
@pytest.mark.timeout(180)
def test_it_leads_from_the_page_to_the_recovery(tmp_path):
    start, freeze, ask_api, explain_now, thaw, explain_one, confirm, stop = commands_of(
        "investigating"
    )
    with Shell(tmp_path) as shell:
        shell.run(start)
        assert 'cause="engine_stalled"' in shell.run(freeze)

        [incident] = json.loads(shell.run(ask_api))["incidents"]
        assert (incident["cause"], incident["ended_at"]) == ("engine_stalled", None)
        assert "restart it" in incident["action"]
        during = f"during incident {incident['id']}, `engine_stalled`"

        # The journal is written a moment later, which only a reader this quick can notice.
        shell.run(f"until sidecar explain {incident['id']}; do sleep 0.2; done")
        now = shell.run(explain_now)
        assert "health: 200" in now
        assert "Of the rest, 3 had not ended" in now
        assert during in now

        shell.run(thaw)
        story = shell.run(explain_one)
        assert "missed its targets for `wait` and `first_token`" in story
        assert "waiting in the engine" in story
        assert during in story

        assert "none late" in shell.run(confirm)
        [closed] = json.loads(shell.run(ask_api))["incidents"]
        assert (closed["id"], closed["recovered"]) == (incident["id"], True)
        shell.run(stop)
