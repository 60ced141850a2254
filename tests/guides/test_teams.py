"""docs/guides/teams.md, with every block run as written."""

import re

from tests.guides.shell import Shell, commands_of


def teams_in(output):
    """By name, the team that caused the most first."""
    headings, *rows = (re.split(r"\s{2,}", line.strip()) for line in output.splitlines()[1:])
    return {row[0]: dict(zip(headings, row, strict=True)) for row in rows}


def test_the_chat_is_late_behind_a_flood_until_the_teams_share_a_limit(tmp_path):
    with Shell(tmp_path) as shell:
        _, unlimited, entries, queue, limited, records, _ = map(shell.run, commands_of("teams"))

    before = teams_in(unlimited)
    flood, quiet = (row for name, row in before.items() if name.startswith("key-"))
    assert (flood["REQUESTS"], quiet["REQUESTS"]) == ("12", "1")
    assert quiet["ON TIME"] == "0%"

    assert entries.count("credential_sha256") == 2
    assert "sk-" not in entries
    assert re.search(r"ready +0 +2 +simulated", queue)

    after = teams_in(limited)
    assert after.keys() >= {"chat", "docs", flood["TEAM"], quiet["TEAM"]}
    assert after["chat"]["ON TIME"] == "100%"
    assert after["docs"]["REQUESTS"] == "12"
    assert after["docs"]["ON TIME"] != "100%"

    assert re.sub(r"wait_s:\S+ ", "", records).splitlines() == [
        "class:interactive team:chat on_time:met",
        "class:batch team:docs on_time:met",
    ]
