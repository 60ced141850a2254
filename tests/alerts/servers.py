"""Real Prometheus and Alertmanager on loopback."""

import contextlib

import httpx
import yaml

from tests.alerts.rules import program
from tests.e2e.processes import free_addresses, running


@contextlib.contextmanager
def _server(name, version, folder, config, *flags):
    [address] = free_addresses()
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    command = [program(name, version), f"--config.file={folder / 'config.yml'}", *flags]
    with (
        running([*command, f"--web.listen-address={address}"], f"http://{address}/-/ready", folder),
        httpx.Client(base_url=f"http://{address}", trust_env=False) as client,
    ):
        yield client


def alertmanager(folder, config, version="system"):
    flags = f"--storage.path={folder / 'data'}", "--cluster.listen-address="
    return _server("prometheus-alertmanager", version, folder, config, *flags)


def prometheus(folder, config, *flags, version="system"):
    storage = f"--storage.tsdb.path={folder / 'data'}"
    return _server("prometheus", version, folder, config, storage, *flags)
