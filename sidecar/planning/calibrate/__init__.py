"""Fits the simulator's engine model to a journal, and tests it on requests that it did not see.

A *visit* is one request's stay in an engine. A *lane* is an unbroken stretch of one replica's
visits. A *pass* reads the prompts that wait together, in an engine where that holds up the batch.
"""

from sidecar.planning.calibrate.procedure import calibrate

__all__ = ["calibrate"]
