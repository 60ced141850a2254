name: pilot
target:
  url: http://127.0.0.1:18871
  model: simulated
versions:
  model: m
  quantisation: q
  prompt: p
  data: d
workload:
  files: trace.jsonl
  peak: 10m
loads:
- 2.0
task_types:
  chat:
    required: true
    goal: 0.5
    targets:
      completion: 1m
    quality:
      samples: quality/chat.samples.jsonl
      sha256: 7cd460e8d39c605b6c2a2789814f4d80612c2086d32bcd1e021266d7e704f238
      floor: 0.5
      max_tokens: 2
      temperature: 0.0
    on_failure: must_finish
    permitted_interruption: 1m
failures:
- name: db
  stop: rm up
  restart: touch up
  ready: test -e up
  at: 0s
  down_for: 300ms
max_lag: 1m
request_timeout: 10m
command_timeout: 5m
