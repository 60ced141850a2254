# Whether the sidecars and their engines are there. Losing every sidecar pages; one does not.
groups:
  - name: llm-sidecar-availability
    interval: 15s
    rules:
      # Which targets are sidecars, whatever their job is called. Each is remembered for as long
      # as Prometheus tries to scrape it, so a scale-down is forgotten and a long outage is not.
      - record: llm_sidecar:targets
        expr: |
          group by (job, namespace, instance) (
            llm_sidecar_build_info
            or max_over_time(llm_sidecar:targets[1h]) and on (job, namespace, instance) up
          )

      - alert: LLMSidecarDown
        expr: |
          count by (job, namespace) (up == 0 and on (job, namespace, instance) llm_sidecar:targets)
          unless on (job, namespace) llm_sidecar_build_info
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            No sidecar of {{ $labels.job }} answers Prometheus (0 of {{ $value }}),
            so its users are cut off or unwatched
          runbook: docs/reference/alerts.md#llmsidecardown

      - alert: LLMReplicaDown
        expr: |
          group by (job, namespace, instance, upstream) (
            llm_sidecar_upstream_up == 0
            or (up == 0 and on (job, namespace, instance) llm_sidecar:targets)
          )
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ with $labels.upstream }}Engine {{ . }} behind{{ else }}The sidecar at{{ end }}
            {{ $labels.instance }} has been down for over 20 minutes
          runbook: docs/reference/alerts.md#llmreplicadown

      - alert: LLMEngineRestarting
        expr: round(increase(llm_sidecar_engine_restarts_total[1h])) >= 3
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Engine {{ $labels.upstream }} behind {{ $labels.instance }} has restarted {{ $value }} times in an hour
          runbook: docs/reference/alerts.md#llmenginerestarting

      # Scaling to zero looks just the same, so this does not page.
      - alert: LLMSidecarMissing
        expr: |
          (
            group by (job, namespace) (max_over_time(llm_sidecar:targets[6h]))
            unless on (job, namespace) llm_sidecar:targets
          )
          or absent_over_time(llm_sidecar:targets[6h])
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            Prometheus has found no sidecar {{ with $labels.job }}of {{ . }}{{ else }}at all{{ end }}
            for over 15 minutes
          runbook: docs/reference/alerts.md#llmsidecarmissing
