"""Finds the highest load at which a server meets its targets.

The **mix** is the calls that every stage draws from. A **stage** holds one **load**: a rate of
arrivals, or a number of calls at once. The **ladder** raises the concurrency until throughput
levels off. Short stages, the **probes**, find roughly where the **capacity** is, and the **search**
confirms it with long ones. A `StageRunner` runs the stages; the rest does no I/O.
"""
