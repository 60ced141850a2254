"""The commands of the upgrade guide, as they are written, under steady load."""

import re
import sys
from pathlib import Path

from tests.e2e.processes import fake_engine
from tests.programs import ROOT
from tests.replacement import test_processes
from tests.replacement.load import steady_load

service = test_processes.service


def test_the_upgrade_guide(service, tmp_path):
    blocks = re.findall(
        r"```sh\n(.*?)```", (ROOT / "docs/guides/upgrading.md").read_text(), re.DOTALL
    )
    script = f"cd {tmp_path}\n" + "".join(blocks).replace("127.0.0.1:8801", service.admin)
    service.environment |= {"SIDECAR_ADMIN_TOKEN": "t0ken", "SIDECAR_ADMIN_LISTEN": service.admin}
    service.environment |= {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "no_proxy": "*"}
    (tmp_path / "second").mkdir()
    with fake_engine(tmp_path / "second", "--step", "5ms") as (second, _):
        both = f"}}, {{url: '{second}', name: gpu-2}}]"
        service.config.write_text(service.config.read_text().replace("}]", both))
        old = service.serve()
        with steady_load(service.url) as load:
            code = service.run("sh", "-ec", script).wait(60)
            new = service.adopt_detached()
            assert (code, old.wait(60)) == (0, 0), service.log.read_text()
        test_processes.stop(new)
    load.is_whole_in(service.state)
    assert re.findall(r"action\W+(\w*drain)", service.log.read_text()) == ["drain", "undrain"]
