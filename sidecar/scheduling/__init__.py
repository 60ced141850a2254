"""Who runs next, and where.

There is no I/O and no clock here: time is passed in, so the same code runs on simulated time.
"""
