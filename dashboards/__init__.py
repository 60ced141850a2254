"""Grafana dashboards. The JSON files are made from `source/` by `make generate`."""
