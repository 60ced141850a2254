upstreams: [{url: "http://127.0.0.1:8000"}]
default_class: interactive
classes:                  # these three exist by default; a file may change them or add more
  interactive:  {goal: 0.99, targets: {wait: 5s, first_token: 10s, silence: 30s, completion: 10m}}
  long_running: {goal: 0.95, targets: {wait: 60s, silence: 2m, completion: 30m}}
  batch:        {goal: 0.95, targets: {completion: 1h}}
admission: {max_concurrency: null, policy: priority, max_queue: 1000, max_wait: null}   # null: only observe
retry_window: 60s
trusted_proxies: []
