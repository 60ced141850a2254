# Start llama-server with --metrics, so that its queue can be seen, and with --port 8080,
# since newer builds listen on 9931 by default.
upstreams: [{url: "http://127.0.0.1:8080", engine: llamacpp}]
