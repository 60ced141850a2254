# Tests latency, quality and recovery on two llama-servers behind a sidecar, and kills one of them
# partway through the peak. It needs two free cores, curl, ports 8800, 8801, 8811 and 8812, and
# about five minutes.
#
#   make real-servers && . .venv/bin/activate     # or set LLAMA_SERVER and MODEL to your own
#   examples/evidence/servers up
#   sidecar evidence examples/evidence/plan.yaml --out /tmp/pilot --store-samples
#   examples/evidence/servers down
#
# `extract` has too few samples on purpose, so it cannot be committed however well it does. To try a
# change, such as another quantisation, correct `versions`, run it again and use --compare.
name: Two llama-servers, one stopped midway
scope: >-
  Short questions and small extractions, on two CPU llama-servers of one thread each behind one
  sidecar. It covers the loss of one server, and not of the sidecar or the machine. The samples are
  model-labelled: a language model wrote them and their answers.

target: {url: "http://127.0.0.1:8800", model: smollm2}
versions:
  model: SmolLM2-135M-Instruct
  quantisation: Q8_0
  prompt: example-1
  data: example-1

workload: {files: [workload.yaml]}
loads: [1, 3, 6]

task_types:
  question:
    goal: 0.85
    targets: {first_token: 5s, completion: 8s}
    quality: {samples: questions.jsonl, floor: 0.7, max_tokens: 16}
    on_failure: must_finish
    permitted_interruption: 10s
  extract:
    required: false
    goal: 0.9
    targets: {completion: 15s}
    quality: {samples: extractions.jsonl, floor: 0.9, max_tokens: 32, json_schema: person.schema.json}
    on_failure: may_wait
    permitted_interruption: 1m

failures:
  - name: server b
    stop: ./servers stop b
    restart: ./servers start b
    ready: ./servers ready b
    down_for: 70s
