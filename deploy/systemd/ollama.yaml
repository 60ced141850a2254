upstreams: [{url: "http://127.0.0.1:11434", engine: ollama}]
