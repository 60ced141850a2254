"""Observers that publish what was measured. The **catalogue** is the one list of metrics."""
