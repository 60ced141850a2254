"""The live page.

A *census* looks at every request in flight. The *history* keeps a *point* for each step of time,
and *recent* keeps the latest requests and lineages. The browser polls for all three as one *state*.
"""

from sidecar.admin.live.page import LivePage

__all__ = ["LivePage"]
