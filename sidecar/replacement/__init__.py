"""Hands a running sidecar's work to a new process, with no request failed.

The new one asks for copies of the listening sockets, and does everything that can fail. Only then
does it take over. The old one stops accepting, and passes on its state and its idle connections.
Until its last request ends, it takes its slots from the new one's queue and writes through its
journal. If the new one is replaced in turn, it passes all of that along.
"""
