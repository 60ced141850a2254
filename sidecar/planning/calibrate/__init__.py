"""Fits the simulator's engine model to a journal, and tests it on requests that it did not see.

The fit uses a *sample* of the journal's requests, made of *segments*: runs of consecutive requests
to one replica. A *pass* prefills the prompts that wait together, in an engine that pauses decoding
to do so.
"""
