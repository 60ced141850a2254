"""The live page.

A *census* looks at every request in flight. The *history* keeps a *step* for each of the judge's
observations, in memory and in the journal. The browser polls for both, with the judge's word and
the latest requests, as one *state*.
"""

from sidecar.admin.live.page import LivePage

__all__ = ["LivePage"]
