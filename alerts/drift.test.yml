rule_files: [drift.rules.yml]
evaluation_interval: 1h

tests:
  - name: after three steady days, prompts triple and answers shrink to a quarter
    interval: 1h
    input_series:
      - {series: 'llm_sidecar_input_length_tokens_count{job="llm", class="chat"}', values: 0+10x100}
      - {series: 'llm_sidecar_input_length_tokens_sum{job="llm", class="chat"}', values: 0+1000x72 75000+3000x27}
      - {series: 'llm_sidecar_input_length_tokens_count{job="llm", class="few"}', values: 0+8x100}
      - {series: 'llm_sidecar_input_length_tokens_sum{job="llm", class="few"}', values: 0+800x72 65600+8000x27}
      - {series: 'llm_sidecar_output_length_tokens_count{job="llm", class="chat"}', values: 0+10x100}
      - {series: 'llm_sidecar_output_length_tokens_sum{job="llm", class="chat"}', values: 0+1000x72 72250+250x27}
      - {series: 'llm_sidecar_output_length_tokens_count{job="llm", class="under"}', values: 0+10x100}
      - {series: 'llm_sidecar_output_length_tokens_sum{job="llm", class="under"}', values: 0+1000x72 73490+1490x27}
    alert_rule_test:
      - {eval_time: 79h, alertname: LLMJobSizeDrift}
      - eval_time: 96h
        alertname: LLMJobSizeDrift
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, class: chat, length: input}
            exp_annotations:
              summary: The mean input of chat requests to llm in the last day is 3.00 times as long as in the week before
              runbook: docs/reference/alerts.md#llmjobsizedrift
          - exp_labels: {severity: warning, job: llm, class: chat, length: output}
            exp_annotations:
              summary: The mean output of chat requests to llm in the last day is 0.25 times as long as in the week before
              runbook: docs/reference/alerts.md#llmjobsizedrift

  - name: a drift has to last two hours
    interval: 1h
    input_series:
      # A day of steady traffic, a day of none, then all of the next day's in its first hour.
      - {series: 'llm_sidecar_input_length_tokens_count{job="llm", class="chat"}', values: 0+100x24 2400x23 4800x3}
      - {series: 'llm_sidecar_input_length_tokens_sum{job="llm", class="chat"}', values: 0+10000x24 240000x23 602400x3}
    alert_rule_test:
      - {eval_time: 50h, alertname: LLMJobSizeDrift}
      - eval_time: 51h
        alertname: LLMJobSizeDrift
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, class: chat, length: input}
            exp_annotations:
              summary: The mean input of chat requests to llm in the last day is 1.51 times as long as in the week before
              runbook: docs/reference/alerts.md#llmjobsizedrift

  - name: a new model or engine is reported for a day, and a new replica or service is not
    interval: 1h
    input_series:
      - {series: 'llm_sidecar_upstream_model_info{job="llm", instance="a", model="qwen", version="1f0c"}', values: 1x29}
      - {series: 'llm_sidecar_upstream_model_info{job="llm", instance="b", model="qwen", version="9be2"}', values: _x30 1x30}
      - {series: 'llm_sidecar_upstream_info{job="llm", instance="a", engine="ollama", version="0.23.1"}', values: 1x29}
      - {series: 'llm_sidecar_upstream_info{job="llm", instance="b", engine="ollama", version="0.24.0"}', values: _x30 1x30}
      - {series: 'llm_sidecar_upstream_model_info{job="llm", instance="same", model="qwen", version="1f0c"}', values: _x30 1x30}
      - {series: 'llm_sidecar_upstream_info{job="llm", instance="down", engine="unknown"}', values: _x30 1x30}
      - {series: 'llm_sidecar_upstream_model_info{job="new", instance="c", model="qwen"}', values: _x30 1x30}
      - {series: 'llm_sidecar_upstream_info{job="new", instance="c", engine="vllm"}', values: _x30 1x30}
    alert_rule_test:
      - {eval_time: 30h, alertname: LLMModelChanged}
      - eval_time: 31h
        alertname: LLMModelChanged
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, model: qwen, version: 9be2}
            exp_annotations:
              summary: llm now serves qwen (9be2), which it did not in the week before
              runbook: docs/reference/alerts.md#llmmodelchanged
      - {eval_time: 54h, alertname: LLMModelChanged}
      - {eval_time: 30h, alertname: LLMEngineChanged}
      - eval_time: 31h
        alertname: LLMEngineChanged
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, engine: ollama, version: 0.24.0}
            exp_annotations:
              summary: llm now runs on ollama 0.24.0, which it did not in the week before
              runbook: docs/reference/alerts.md#llmenginechanged
      - {eval_time: 54h, alertname: LLMEngineChanged}
