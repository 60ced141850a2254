# The sidecar under test. `servers up` starts it.
upstreams:
  - {name: a, url: "http://127.0.0.1:8811"}
  - {name: b, url: "http://127.0.0.1:8812"}
admission: {max_concurrency: 2}
trusted_proxies: [127.0.0.1]
default_class: question
classes:
  question: {priority: 30}
  extract: {priority: 10}
journal: off
