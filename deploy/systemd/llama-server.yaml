# Start llama-server with --metrics, so that its queue can be seen.
upstreams: [{url: "http://127.0.0.1:8080", engine: llamacpp}]
