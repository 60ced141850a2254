"""Teams and tool calls for the tests of the live page and the dashboards."""

from sidecar.ledger.teams import credential_digest


def key_of(team):
    return {"Authorization": f"Bearer key-{team}"}


def named_teams(*teams):
    return {team: {"credential_sha256": [credential_digest(f"key-{team}")]} for team in teams}


def tool_call(call_id):
    function = {"name": "look_up", "arguments": "{}"}
    return {"index": 0, "id": call_id, "type": "function", "function": function}
