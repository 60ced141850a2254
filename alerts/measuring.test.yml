rule_files: [measuring.rules.yml]
evaluation_interval: 1m

tests:
  - name: a probe fails, other than because its engine is down
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_probe_up{job="llm", instance="a", probe="gpu"}', values: 1 0x10}
      - {series: 'llm_sidecar_probe_up{job="llm", instance="a", probe="engine"}', values: 0x11}
      - {series: 'llm_sidecar_upstream_up{job="llm", instance="a", upstream="u"}', values: 0x11}
      - {series: 'llm_sidecar_probe_up{job="llm", instance="no-gpu", probe="host"}', values: 1x11}
    alert_rule_test:
      - {eval_time: 10m, alertname: LLMProbeFailing}
      - eval_time: 11m
        alertname: LLMProbeFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, instance: a, probe: gpu}
            exp_annotations:
              summary: The gpu probe at a has failed for over 10 minutes
              runbook: docs/reference/alerts.md#llmprobefailing

  - name: an exporter cannot write, or cannot keep up
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_exporter_up{job="llm", instance="a", exporter="journal"}', values: 1 0x10}
      - {series: 'llm_sidecar_exporter_dropped_total{job="llm", instance="a", exporter="journal"}', values: 0x11}
      - {series: 'llm_sidecar_exporter_up{job="llm", instance="a", exporter="otlp_traces"}', values: 1x11}
      - {series: 'llm_sidecar_exporter_dropped_total{job="llm", instance="a", exporter="otlp_traces"}', values: 0+8x11}
      - {series: 'llm_sidecar_exporter_up{job="llm", instance="a", exporter="otlp_metrics"}', values: 1 0 1x9}
      - {series: 'llm_sidecar_exporter_dropped_total{job="llm", instance="a", exporter="otlp_metrics"}', values: 0 1x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: LLMExporterFailing}
      - eval_time: 11m
        alertname: LLMExporterFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, instance: a, exporter: journal}
            exp_annotations:
              summary: The journal exporter at a is failing, and lost 0 items in the last 5 minutes
              runbook: docs/reference/alerts.md#llmexporterfailing
          - exp_labels: {severity: warning, job: llm, instance: a, exporter: otlp_traces}
            exp_annotations:
              summary: The otlp_traces exporter at a is failing, and lost 40 items in the last 5 minutes
              runbook: docs/reference/alerts.md#llmexporterfailing

  - name: the sidecar is short of CPU
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_event_loop_lag_seconds{job="llm", instance="a"}', values: 0.26x10}
      - {series: 'llm_sidecar_event_loop_lag_seconds{job="llm", instance="under"}', values: 0.25x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: LLMSidecarLagging}
      - eval_time: 10m
        alertname: LLMSidecarLagging
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, instance: a}
            exp_annotations:
              summary: The sidecar at a delays streams, and mistimes them, by up to 260ms
              runbook: docs/reference/alerts.md#llmsidecarlagging

  - name: the sidecar has a bug
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_faults_total{job="llm", instance="a", component="measuring"}', values: 0x9 1 1}
      - {series: 'llm_sidecar_faults_total{job="llm", instance="a", component="proxy"}', values: 0x11}
    alert_rule_test:
      - {eval_time: 10m, alertname: LLMSidecarFaults}
      - eval_time: 11m
        alertname: LLMSidecarFaults
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, instance: a, component: measuring}
            exp_annotations:
              summary: "Faults in the measuring code of the sidecar at a in the last hour: 1"
              runbook: docs/reference/alerts.md#llmsidecarfaults
