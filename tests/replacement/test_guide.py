"""The commands of the upgrade guide, as they are written, under steady load."""

import re

import psutil

from tests.e2e.processes import eventually
from tests.guides.shell import Shell, commands_of
from tests.replacement.load import steady_load
from tests.replacement.test_processes import has_ended


def test_the_upgrade_guide(tmp_path):
    start, replace, drain, end = commands_of("upgrading")
    with Shell(tmp_path) as shell:
        shell.run(start)
        with steady_load(f"http://{shell.address['8800']}") as load:
            new = psutil.Process(int(re.search(r"replaced.*by=(\d+)", shell.run(replace))[1]))
            # The old sidecar is the last job, and must exit 0 unasked.
            shell.run("wait $!")
            load.goes_on()
            assert re.search(r"gpu-2 +drained, ready +0", shell.run(drain))
        shell.run(end)
        eventually(lambda: has_ended(new), "the new sidecar's end")
    load.is_whole_in(tmp_path / "state")
    log = (tmp_path / "new.log").read_text()
    assert re.findall(r"action\W+(\w*drain)", log) == ["drain", "undrain"]
