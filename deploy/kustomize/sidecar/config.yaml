upstreams: [{url: "http://127.0.0.1:8000"}]
# vLLM's per-request metrics come on a stream's usage event, which few clients ask for.
request_usage: true
