"""A real Valkey on loopback."""

import contextlib
import signal
import subprocess

import redis

from tests.e2e.processes import eventually, free_addresses
from tests.programs import TOOLS, require

KEY = "0123456789abcdef" * 4
PASSWORD = "st0re-passw0rd"


class Valkey(contextlib.AbstractContextManager):
    def __init__(self, folder):
        self._program = require(TOOLS / "valkey/bin/valkey-server", "make valkey")
        self._folder = folder
        [self.address] = free_addresses()
        self.url = f"redis://:{PASSWORD}@{self.address}/0"
        self.client = redis.Redis.from_url(self.url, retry=None)
        self.start()

    def start(self):
        host, port = self.address.split(":")
        flags = ["--bind", host, "--port", port, "--save", "", "--requirepass", PASSWORD]
        self._process = subprocess.Popen(
            [self._program, *flags], cwd=self._folder, stdout=subprocess.DEVNULL
        )

        def answers():
            with contextlib.suppress(redis.ConnectionError):
                return self.client.ping()

        eventually(answers, "Valkey")

    def kill(self):
        self._process.kill()
        self._process.wait()
        self.client.connection_pool.disconnect()

    @contextlib.contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def contents(self):
        """Every key and value, as one text."""
        read = {
            b"hash": self.client.hgetall,
            b"string": self.client.get,
            b"set": self.client.smembers,
            b"zset": lambda key: self.client.zrange(key, 0, -1),
            b"list": lambda key: self.client.lrange(key, 0, -1),
        }
        return repr({key: read[self.client.type(key)](key) for key in self.client.scan_iter()})

    def __exit__(self, *error):
        self.kill()
        self.client.close()
