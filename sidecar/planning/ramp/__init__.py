"""Finds the highest load at which a server meets its targets.

The **mix** is the calls that every stage draws from. A **stage** holds one **load**: a rate of
arrivals, or a number of calls at once. The **ladder** doubles the concurrency until throughput
levels off. The **search** then narrows in on the **capacity**. A `StageRunner` runs the
stages; the rest does no I/O and reads no clock.
"""
