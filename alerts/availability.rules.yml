# Whether the sidecars and their engines are there. Losing all of a service pages; one replica does not.
groups:
  - name: llm-sidecar-availability
    interval: 15s
    rules:
      # An ordinary model load, which pages nobody. vLLM refuses connections while it loads, so an
      # engine that a new sidecar has not yet seen ready counts too. A load stops being ordinary
      # after 15 minutes, or once the engine has restarted three times in an hour.
      - record: llm_sidecar:loading
        expr: |
          group by (job, namespace, instance, upstream) (
            (llm_sidecar_upstream_loading == 1 or max_over_time(llm_sidecar_upstream_up[1h]) == 0)
            and llm_sidecar_upstream_up == 0
            unless llm_sidecar_upstream_up offset 15m == 0
            unless round(increase(llm_sidecar_engine_restarts_total[1h])) >= 3
          )

      # A load excuses a sidecar's waits only while it has no other upstream to send them to.
      - record: llm_sidecar:awaiting_load
        expr: |
          group by (job, namespace, instance) (
            llm_sidecar:loading unless on (job, namespace, instance) llm_sidecar_upstream_up == 1
          )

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
          runbook: docs/alerts.md#llmsidecardown

      # A lone engine that nobody is calling may only be restarting, so it gets longer.
      - alert: LLMUpstreamDown
        expr: |
          count by (job, namespace) (llm_sidecar_upstream_up == 0)
          and (
            count by (job, namespace) (llm_sidecar_upstream_up) > 1
            or round(sum by (job, namespace) (increase(llm_sidecar_outcomes_total{outcome="upstream_error"}[10m]))) >= 3
            or max by (job, namespace) (max_over_time(llm_sidecar_upstream_up[8m])) == 0
          )
          unless on (job, namespace) (llm_sidecar_upstream_up == 1 or llm_sidecar:loading)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No engine of {{ $labels.job }} is ready for requests (0 of {{ $value }})
          runbook: docs/alerts.md#llmupstreamdown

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
          runbook: docs/alerts.md#llmreplicadown

      - alert: LLMEngineRestarting
        expr: round(increase(llm_sidecar_engine_restarts_total[1h])) >= 3
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Engine {{ $labels.upstream }} behind {{ $labels.instance }} has restarted {{ $value }} times in an hour
          runbook: docs/alerts.md#llmenginerestarting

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
          runbook: docs/alerts.md#llmsidecarmissing
