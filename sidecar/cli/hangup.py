"""Importing this blocks SIGHUP for `sidecar serve`, until the server is ready to reload on it."""

import signal
import sys

if sys.argv[1:2] == ["serve"]:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
