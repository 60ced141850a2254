# Pages for the incidents that the sidecars open. No rule here judges for itself.
# A service is a job in a namespace.
groups:
  # 25 s to open, 15 s to be scraped, 5 s here and at most 10 s in Alertmanager are under a minute.
  - name: llm-sidecar-incidents
    interval: 5s
    rules:
      # Silence is not recovery. The incident of a sidecar that stops answering is kept for 3
      # minutes, and then until another of its service answers, or it has had no target for an hour.
      - record: llm_sidecar:incidents
        expr: |
          group by (job, namespace, instance, cause, summary, action) (
            llm_sidecar_incident_info
            or on (job, namespace, instance) llm_sidecar_incident_open == 1
            or (
              llm_sidecar:incidents
              unless on (job, namespace, instance) llm_sidecar_incident_open
              unless (
                llm_sidecar:incidents and on (job, namespace) llm_sidecar_build_info
                unless on (job, namespace, instance) last_over_time(llm_sidecar_build_info[3m])
              )
              and on (job, namespace) last_over_time(llm_sidecar:targets[1h])
            )
          )

      # The cause is no label, since a correction would then be a second page. Of several
      # sidecars' causes the first by name is given, which puts `unknown` last.
      - alert: LLMIncident
        expr: group by (job, namespace) (llm_sidecar:incidents)
        labels:
          severity: critical
        annotations:
          cause: >-
            {{ printf "llm_sidecar:incidents{job=%q, namespace=%q}" $labels.job $labels.namespace
            | query | sortByLabel "cause" | first | label "cause" }}
          summary: >-
            {{ with printf "llm_sidecar:incidents{job=%q, namespace=%q}" $labels.job $labels.namespace
            | query | sortByLabel "instance" | sortByLabel "cause" | first -}}
            {{ $labels.job }} has an incident, {{ .Labels.cause }}, at {{ .Labels.instance }}.
            {{- with .Labels.summary }} {{ . }}{{ end }}{{ end }}
          action: >-
            {{ printf "llm_sidecar:incidents{job=%q, namespace=%q}" $labels.job $labels.namespace
            | query | sortByLabel "instance" | sortByLabel "cause" | first | label "action" }}
          runbook: >-
            docs/reference/incidents.md#{{ printf "llm_sidecar:incidents{job=%q, namespace=%q}" $labels.job $labels.namespace
            | query | sortByLabel "cause" | first | label "cause" }}

      # The rest only say more about an incident that LLMIncident pages for.
      - alert: LLMUpstreamDown
        expr: group by (job, namespace) (llm_sidecar:incidents{cause=~"engine_down|model_loading"})
        labels:
          severity: info
        annotations:
          summary: An engine of {{ $labels.job }} is down, or is taking too long to load
          runbook: docs/reference/alerts.md#llmupstreamdown

      # Of a sidecar's several engines, one that is producing or idle is not the one.
      - alert: LLMEngineStalled
        expr: |
          group by (job, namespace, instance, upstream) (
            last_over_time(llm_sidecar_upstream_up[3m])
            and on (job, namespace, instance) llm_sidecar:incidents{cause="engine_stalled"}
            unless on (job, namespace, instance, upstream) (
              (
                llm_sidecar_output_events_total > llm_sidecar_output_events_total offset 30s
                or max_over_time(llm_sidecar_upstream_in_flight_requests[1m]) == 0
              )
              and on (job, namespace, instance)
              count by (job, namespace, instance) (llm_sidecar_upstream_up) > 1
            )
          )
        labels:
          severity: info
        annotations:
          summary: Engine {{ $labels.upstream }} behind {{ $labels.instance }} has stalled
          runbook: docs/reference/alerts.md#llmenginestalled

      - record: llm_sidecar:overdue_waits
        expr: sum by (job, namespace, class) (llm_sidecar_overdue_requests{objective="wait"})

      - alert: LLMWaitTargetBreached
        expr: llm_sidecar:overdue_waits > 0 and on (job, namespace) llm_sidecar:incidents
        labels:
          severity: info
        annotations:
          summary: >-
            {{ $class := printf "job=%q, namespace=%q, class=%q" $labels.job $labels.namespace $labels.class -}}
            {{ $value }} {{ $labels.class }} requests to {{ $labels.job }} are waiting past the target
            {{- range printf "max(llm_sidecar_slo_target_seconds{%s, objective='wait'})" $class | query }}
            of {{ .Value | humanizeDuration }}{{ end }}
            {{- range printf "max(llm_sidecar_oldest_wait_seconds{%s})" $class | query }},
            the oldest for {{ .Value | humanizeDuration }}{{ end }}
          runbook: docs/reference/alerts.md#llmwaittargetbreached

      - alert: LLMEngineQueueing
        expr: |
          sum by (job, namespace) (llm_sidecar_engine_waiting_requests) > 0
          and on (job, namespace) llm_sidecar:incidents
        labels:
          severity: info
        annotations:
          summary: "{{ $value }} requests to {{ $labels.job }} are queued inside the engine"
          runbook: docs/reference/alerts.md#llmenginequeueing
