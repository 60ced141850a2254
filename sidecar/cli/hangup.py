"""Importing this keeps a SIGHUP to `sidecar serve` waiting until the server can act on it."""

import signal
import sys

if sys.argv[1:2] == ["serve"]:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
