"""Observers that publish what was measured. The **catalogue** is the one list of metrics.

To add a metric, declare it in `catalogue.py` and run `make generate`. Count it in
`request_metrics.py` if it comes from a record, or else return it from an observer's `samples`.
"""
