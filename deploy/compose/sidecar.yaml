# Your classes and targets go here; see docs/reference/configuration.md. SIDECAR_UPSTREAM gives the URL.
request_usage: true
