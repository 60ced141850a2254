"""Steady load on a sidecar that runs as a process, from clients that never retry."""

import contextlib
import http.client
import json
import threading
from urllib.parse import urlsplit

from sidecar.journal.reader import JournalReader
from tests.e2e.processes import eventually
from tests.wire import CHAT


class Load:
    """Of each four callers, three keep one connection, and two stream."""

    def __init__(self, url, model):
        self.served, self.failures = [], []
        self.stopping = threading.Event()
        self._address, self._model = urlsplit(url).netloc, model

    def goes_on(self, requests=20):
        """Waits for this many more answers."""
        wanted = len(self.served) + requests
        eventually(lambda: self.failures or len(self.served) >= wanted, "more answers")
        assert not self.failures

    def call(self, number):
        connection, stream = http.client.HTTPConnection(self._address, timeout=60), number % 2 == 0
        message = {"role": "user", "content": f"Caller {number}"}
        body = {"model": self._model, "messages": [message], "stream": stream, "max_tokens": 8}
        headers = {"Content-Type": "application/json"}
        headers |= {} if number % 4 else {"Connection": "close"}
        with contextlib.closing(connection):
            while not self.stopping.is_set():
                try:
                    connection.request("POST", CHAT, json.dumps(body), headers)
                    response = connection.getresponse()
                    text = response.read()
                    assert response.status == 200, (response.status, text)
                    assert text.endswith(b"[DONE]\n\n") if stream else json.loads(text)["choices"]
                except Exception as error:
                    self.failures.append(error)
                    return
                self.served.append(response.headers["X-Sidecar-Request-Id"])

    def is_whole_in(self, state_dir):
        """Asserts that one journal holds every request, completed. The sidecar must have ended."""
        (file,) = (state_dir / "journals").glob("*.db")
        with JournalReader(file) as reader:
            outcomes = {record.id: record.outcome for record in reader.records()}
        assert outcomes == dict.fromkeys(self.served, "completed")


@contextlib.contextmanager
def steady_load(url, callers=8, model="simulated"):
    load = Load(url, model)
    threads = [threading.Thread(target=load.call, args=[n]) for n in range(callers)]
    for thread in threads:
        thread.start()
    try:
        load.goes_on()
        yield load
        load.goes_on()
    finally:
        load.stopping.set()
        for thread in threads:
            thread.join()
    assert not load.failures
