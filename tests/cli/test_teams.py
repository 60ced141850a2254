"""`sidecar teams`."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.config import load_config
from tests.ledger.test_teams import key, sha


def run(*arguments, given=None):
    return CliRunner().invoke(app, ["teams", *arguments], input=given)


async def test_it_lists_the_teams_that_were_seen(rig):
    await rig.start()
    name = (await rig.call(2, key("a")))["team"]
    listed = await asyncio.to_thread(run, "--admin", rig.sidecar.admin_url)
    (row,) = [line.split() for line in listed.stdout.splitlines() if line.startswith(name)]
    assert row == [name, "1", "3", "1", "2.0s", "100%", "0.0s", "0.0s"]
    as_json = await asyncio.to_thread(run, "--admin", rig.sidecar.admin_url, "--json")
    assert json.loads(as_json.stdout)["teams"][name]["requests"] == 1


@pytest.mark.parametrize(
    "given", ["sk-1", "sk-1\r\n", "\ufeffsk-1\n\n", "Authorization: Bearer sk-1\n"]
)
@pytest.mark.parametrize(("arguments", "name"), [(["no"], "no"), (["--key"], "my-team")])
def test_it_prints_a_config_entry_that_loads_and_holds_no_key(tmp_path, given, arguments, name):
    (tmp_path / "c.yaml").write_text(printed := run(*arguments, given=given).stdout)
    assert load_config(tmp_path / "c.yaml", {}).teams[name].credential_sha256 == [sha("sk-1")]
    assert "sk-1" not in printed


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [("a", "", "has 0 words"), ("a", "sk-1\nsk-2", "has 2 words"), ("other", "sk-1", "by itself")],
)
def test_bad_input_is_refused(name, given, message):
    result = run(name, given=given)
    assert (result.exit_code, message in result.stderr, "sk-" in result.output) == (2, True, False)
