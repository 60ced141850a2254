# The sidecar still serves, but what it reports has gaps or errors.
groups:
  - name: llm-sidecar-measuring
    interval: 30s
    rules:
      # An engine that is down cannot be read, and has an alert of its own.
      - alert: LLMProbeFailing
        expr: |
          llm_sidecar_probe_up == 0
          unless (
            llm_sidecar_probe_up{probe="engine"}
            and on (job, namespace, instance) llm_sidecar_upstream_up == 0
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.probe }} probe at {{ $labels.instance }} has failed for over 10 minutes
          runbook: docs/reference/alerts.md#llmprobefailing

      - alert: LLMExporterFailing
        expr: |
          round(increase(llm_sidecar_exporter_dropped_total[5m])) > 0
          or llm_sidecar_exporter_up == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            The {{ $labels.exporter }} exporter at {{ $labels.instance }} is failing,
            and lost {{ $value }} items in the last 5 minutes
          runbook: docs/reference/alerts.md#llmexporterfailing

      - alert: LLMSidecarLagging
        expr: llm_sidecar_event_loop_lag_seconds > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            The sidecar at {{ $labels.instance }} delays streams, and mistimes them,
            by up to {{ $value | humanizeDuration }}
          runbook: docs/reference/alerts.md#llmsidecarlagging

      - alert: LLMSidecarFaults
        expr: round(increase(llm_sidecar_faults_total[1h])) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            Faults in the {{ $labels.component }} code of the sidecar at {{ $labels.instance }}
            in the last hour: {{ $value }}
          runbook: docs/reference/alerts.md#llmsidecarfaults
