# A guess at the busiest 95 seconds of a small pilot. Once there is a journal, use that instead.
duration: 95s
seed: 1
traffic:
  - {class: question, rate: 36/min, input_tokens: 48, output_tokens: {median: 5, p95: 10}}
  - {class: extract, rate: 6/min, input_tokens: {median: 80, p95: 140}, output_tokens: 16}
