# Whether the sidecars and their engines are there. Losing all of a service pages; one replica does not.
groups:
  - name: llm-sidecar-availability
    interval: 15s
    rules:
      # These engines refuse connections while they load, so from outside a restart is an outage
      # until it ends. It is taken for a restart for 8 minutes, or for 15 if this engine's starts
      # average over 4. Not so if it restarted in the last half hour, if a whole fleet is down,
      # or once 100 requests have been let down: a busy service cannot wait to find out.
      # It can begin only in the first minute, so that it never ends a page.
      - record: llm_sidecar:restarting
        expr: |
          group by (job, namespace, instance, upstream) (
            llm_sidecar_upstream_up == 0
            and on (job, namespace, instance, upstream)
            max_over_time(llm_sidecar_upstream_info{engine=~"vllm|sglang|tgi|triton"}[20m])
            and (
              max_over_time(llm_sidecar_upstream_up[8m]) == 1
              or max_over_time(llm_sidecar_upstream_up[15m]) == 1
                and llm_sidecar_cold_start_seconds_sum > 240 * llm_sidecar_cold_start_seconds_count
            )
            and on (job, namespace, instance, upstream)
            (llm_sidecar:restarting or max_over_time(llm_sidecar_upstream_up[1m]) == 1)
            unless increase(llm_sidecar_engine_restarts_total[30m]) > 0
            unless on (job, namespace, instance) round(sum by (job, namespace, instance) (
              increase(llm_sidecar_slo_verdicts_total{objective="on_time", verdict="missed"}[15m])
            )) >= 100
            unless on (job, namespace) (
              count by (job, namespace) (llm_sidecar_upstream_up) > 1
              unless on (job, namespace) llm_sidecar_upstream_up == 1
            )
          )

      # An ordinary model load, which pages nobody: such a restart, an engine that says that it is
      # loading, or one that a new sidecar has not yet seen ready. A load stops being ordinary
      # after 15 minutes, or once the engine has restarted three times in an hour.
      - record: llm_sidecar:loading
        expr: |
          group by (job, namespace, instance, upstream) (
            (
              (llm_sidecar_upstream_loading == 1 or max_over_time(llm_sidecar_upstream_up[1h]) == 0)
              and llm_sidecar_upstream_up == 0
              unless llm_sidecar_upstream_up offset 15m == 0
              or llm_sidecar:restarting
            )
            unless on (job, namespace, instance, upstream)
            round(increase(llm_sidecar_engine_restarts_total[1h])) >= 3
          )

      # Ollama stays ready while it loads a model on demand. That is ordinary, and so is the minute
      # after it, until loads take 10 minutes of 30, or there are 5 in 10 minutes: it is thrashing.
      - record: llm_sidecar:loading_on_demand
        expr: |
          group by (job, namespace, instance, upstream) (
            llm_sidecar_on_demand_load_seconds_total > llm_sidecar_on_demand_load_seconds_total offset 1m
            unless increase(llm_sidecar_on_demand_load_seconds_total[30m]) > 600
            unless round(increase(llm_sidecar_on_demand_loads_total[10m])) >= 5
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

      # A lone engine that nobody is calling may be about to be started again, so it gets longer.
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
