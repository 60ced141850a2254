"""The image's health check. It asks /healthz, so an engine that is loading does not fail it."""

import http.client
import os
import sys

host, _, port = os.environ["SIDECAR_ADMIN_LISTEN"].rpartition(":")
host = {"0.0.0.0": "127.0.0.1", "[::]": "::1"}.get(host, host.strip("[]"))
try:
    connection = http.client.HTTPConnection(host, int(port), timeout=4)
    connection.request("GET", "/healthz")
    status = connection.getresponse().status
except (OSError, http.client.HTTPException) as error:
    sys.exit(f"no answer from {host} port {port} (SIDECAR_ADMIN_LISTEN): {error}")
sys.exit(None if status == 200 else f"/healthz answered {status}")
