# People are waiting now. None of these needs a request to end.
# A service is a job in a namespace. docs/alerts.md explains every threshold.
groups:
  - name: llm-sidecar-waiting
    interval: 15s
    rules:
      - record: llm_sidecar:overdue_waits
        expr: |
          sum by (job, namespace, class) (
            llm_sidecar_overdue_requests{objective="wait"}
            unless on (job, namespace, instance) (llm_sidecar:awaiting_load or llm_sidecar:loading_on_demand)
          )

      # Where answers take long, those who wait are a small share of all in flight even when every
      # one of them is late. The share of recent verdicts covers that.
      - alert: LLMWaitTargetBreached
        expr: |
          llm_sidecar:overdue_waits >= 3
          and (
              llm_sidecar:overdue_waits
            / sum by (job, namespace, class) (llm_sidecar_in_flight_requests)
            >= 0.1
          or
              sum by (job, namespace, class) (rate(llm_sidecar_slo_verdicts_total{objective="wait", verdict="missed"}[2m]))
            / sum by (job, namespace, class) (rate(llm_sidecar_slo_verdicts_total{objective="wait", verdict!="unmeasured"}[2m]))
            >= 0.25
          )
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $class := printf "job=%q, namespace=%q, class=%q" $labels.job $labels.namespace $labels.class -}}
            {{ $value }} {{ $labels.class }} requests to {{ $labels.job }} are waiting past the target
            {{- range printf "max(llm_sidecar_slo_target_seconds{%s, objective='wait'})" $class | query }}
            of {{ .Value | humanizeDuration }}{{ end }}
            {{- range printf "max(llm_sidecar_oldest_wait_seconds{%s})" $class | query }},
            the oldest for {{ .Value | humanizeDuration }}{{ end }}
          runbook: docs/alerts.md#llmwaittargetbreached

      # Each of these endings frees a place in an engine, unless it was at the overflow.
      - record: llm_sidecar:served:rate2m
        expr: |
          sum by (job, namespace, instance) (
            clamp_min(
                rate(llm_sidecar_outcomes_total{outcome=~"completed|unusable|cancelled"}[2m])
              - rate(llm_sidecar_overflow_requests_total[2m]),
              0
            )
            or rate(llm_sidecar_outcomes_total{outcome=~"completed|unusable|cancelled"}[2m])
          )

      # This rests on the engine's own gauge, so it needs no estimate of any request's wait. The
      # queue's length over the rate of service says how long one that joins it now will wait.
      - alert: LLMEngineQueueing
        expr: |
          sum by (job, namespace) (
            llm_sidecar_engine_waiting_requests
            and on (job, namespace, instance) (
                sum by (job, namespace, instance) (llm_sidecar_engine_waiting_requests)
              / llm_sidecar:served:rate2m
              > min by (job, namespace, instance) (
                  llm_sidecar_slo_target_seconds{objective="wait"}
                  and on (job, namespace, instance, class)
                  llm_sidecar_in_flight_requests{phase="awaiting_output"} >= 2
                )
            )
          ) >= 3
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $value }} requests to {{ $labels.job }} are queued inside the engine,
            more than it can start within the wait target
          runbook: docs/alerts.md#llmenginequeueing

      # A long answer that does not stream is silent too. So a target must have passed, unless the
      # engine is one that counts each token as it makes it. Those who are late in the sidecar's own
      # queue say nothing about the engine.
      - alert: LLMEngineStalled
        expr: |
          max by (job, namespace, instance, upstream) (
            (
              llm_sidecar_upstream_in_flight_requests
              and min_over_time(llm_sidecar_upstream_in_flight_requests[90s]) >= 2
              and increase(llm_sidecar_output_events_total[90s]) == 0
              unless increase(llm_sidecar_engine_output_tokens_total[90s]) > 0
            )
            and (
              llm_sidecar_upstream_in_flight_requests
              and on (job, namespace, instance) (
                llm_sidecar_overdue_requests{objective!="deadline"} > 0
                unless llm_sidecar_overdue_requests{objective!="silence"}
                  <= on (job, namespace, instance, class) group_left ()
                  llm_sidecar_in_flight_requests{phase="queued"}
              )
              or (
                llm_sidecar_engine_output_tokens_total
                and on (job, namespace, instance, upstream)
                llm_sidecar_upstream_info{engine=~"vllm|sglang|simulated"}
              )
            )
            unless on (job, namespace, instance, upstream) (llm_sidecar:loading or llm_sidecar:loading_on_demand)
          )
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: >-
            Engine {{ $labels.upstream }} behind {{ $labels.instance }} holds {{ $value }} requests
            and has produced nothing for about two minutes
          runbook: docs/alerts.md#llmenginestalled

      # The engine's queue empties a little after these two have ended. This lets Alertmanager keep
      # its tail from paging again.
      - alert: LLMRecentlyPaged
        expr: |
          group by (job, namespace) (
            max_over_time(ALERTS{alertname=~"LLMWaitTargetBreached|LLMEngineStalled", alertstate="firing"}[2m])
          )
        labels:
          severity: info
          window: 2m
        annotations:
          summary: "{{ $labels.job }} had a page in the last 2 minutes"
          runbook: docs/alerts.md#llmrecentlypaged

      # Where the engine does not report its queue, all that have no output yet stand in for it.
      - record: llm_sidecar:backlog
        expr: |
          sum by (job, namespace) (llm_sidecar_in_flight_requests{phase="queued"})
          + sum by (job, namespace) (
              llm_sidecar_engine_waiting_requests
              or on (job, namespace, instance) llm_sidecar_in_flight_requests{phase="awaiting_output"}
            )

      - alert: LLMBacklogGrowing
        expr: |
          llm_sidecar:backlog / sum by (job, namespace) (llm_sidecar:served:rate2m)
          > min by (job, namespace) (
              llm_sidecar_slo_target_seconds{objective=~"wait|completion"}
              and on (job, namespace, instance, class)
              llm_sidecar_in_flight_requests{phase!="streaming"} > 0
            )
          and llm_sidecar:backlog >= 10
          and llm_sidecar:backlog >= 5 + (llm_sidecar:backlog offset 3m)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            The backlog of {{ $labels.job }} has grown to
            {{ range printf "llm_sidecar:backlog{job=%q, namespace=%q}" $labels.job $labels.namespace | query }}{{ .Value }}{{ end }}
            requests, and {{ if lt $value 1e9 }}would take {{ $value | humanizeDuration }} to clear
            with no new arrivals{{ else }}none is being served{{ end }}
          runbook: docs/alerts.md#llmbackloggrowing
