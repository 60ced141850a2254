"""An upstream and its clients, cheap enough to share one core at 25,000 events a second.

They run in one process, so that both ends of every request are timed on one clock.
"""
