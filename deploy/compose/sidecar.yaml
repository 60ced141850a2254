# Your classes and targets go here; see docs/configuration.md. SIDECAR_UPSTREAM gives the URL.
request_usage: true
