# Made by `make generate` from alerts/*.rules.yml. Do not edit.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: llm-slo-sidecar-availability
  labels:
    app.kubernetes.io/name: llm-slo-sidecar
    release: kube-prometheus-stack
spec:
  groups:
  - name: llm-sidecar-availability
    interval: 15s
    rules:
    - record: llm_sidecar:targets
      expr: "group by (job, namespace, instance) (\n  llm_sidecar_build_info\n  or max_over_time(llm_sidecar:targets[1h]) and on (job, namespace, instance) up\n)\n"
    - alert: LLMSidecarDown
      expr: 'count by (job, namespace) (up == 0 and on (job, namespace, instance) llm_sidecar:targets)

        unless on (job, namespace) llm_sidecar_build_info

        '
      for: 2m
      labels:
        severity: critical
      annotations:
        summary: No sidecar of {{ $labels.job }} answers Prometheus (0 of {{ $value }}), so its users are cut off or unwatched
        runbook: docs/reference/alerts.md#llmsidecardown
    - alert: LLMReplicaDown
      expr: "group by (job, namespace, instance, upstream) (\n  llm_sidecar_upstream_up == 0\n  or (up == 0 and on (job, namespace, instance) llm_sidecar:targets)\n)\n"
      for: 20m
      labels:
        severity: warning
      annotations:
        summary: '{{ with $labels.upstream }}Engine {{ . }} behind{{ else }}The sidecar at{{ end }} {{ $labels.instance }} has been down for over 20 minutes'
        runbook: docs/reference/alerts.md#llmreplicadown
    - alert: LLMEngineRestarting
      expr: round(increase(llm_sidecar_engine_restarts_total[1h])) >= 3
      for: 1m
      labels:
        severity: warning
      annotations:
        summary: Engine {{ $labels.upstream }} behind {{ $labels.instance }} has restarted {{ $value }} times in an hour
        runbook: docs/reference/alerts.md#llmenginerestarting
    - alert: LLMSidecarMissing
      expr: "(\n  group by (job, namespace) (max_over_time(llm_sidecar:targets[6h]))\n  unless on (job, namespace) llm_sidecar:targets\n)\nor absent_over_time(llm_sidecar:targets[6h])\n"
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: Prometheus has found no sidecar {{ with $labels.job }}of {{ . }}{{ else }}at all{{ end }} for over 15 minutes
        runbook: docs/reference/alerts.md#llmsidecarmissing
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: llm-slo-sidecar-budget
  labels:
    app.kubernetes.io/name: llm-slo-sidecar
    release: kube-prometheus-stack
spec:
  groups:
  - name: llm-sidecar-budget
    interval: 30s
    rules:
    - record: llm_sidecar:budget
      expr: 1 - min by (job, namespace, class) (llm_sidecar_slo_goal_ratio)
    - record: llm_sidecar:burn_limit:fast
      expr: (14.4 * llm_sidecar:budget < 0.5 + 0.5 * llm_sidecar:budget) or 0.5 + 0.5 * llm_sidecar:budget
    - record: llm_sidecar:burn_limit:slow
      expr: (6 * llm_sidecar:budget < 0.25 + 0.75 * llm_sidecar:budget) or 0.25 + 0.75 * llm_sidecar:budget
    - record: llm_sidecar:verdicts:increase5m
      expr: "sum by (job, namespace, class, objective, verdict) (\n  increase(llm_sidecar_slo_verdicts_total{objective!=\"deadline\", verdict!=\"unmeasured\"}[5m])\n)\n"
    - record: llm_sidecar:missed:ratio5m
      expr: 'sum without (verdict) (llm_sidecar:verdicts:increase5m{verdict="missed"})

        / (sum without (verdict) (llm_sidecar:verdicts:increase5m) > 0)

        '
    - record: llm_sidecar:verdicts:increase30m
      expr: "sum by (job, namespace, class, objective, verdict) (\n  increase(llm_sidecar_slo_verdicts_total{objective!=\"deadline\", verdict!=\"unmeasured\"}[30m])\n)\n"
    - record: llm_sidecar:missed:ratio30m
      expr: 'sum without (verdict) (llm_sidecar:verdicts:increase30m{verdict="missed"})

        / (sum without (verdict) (llm_sidecar:verdicts:increase30m) > 0)

        '
    - record: llm_sidecar:verdicts:increase1h
      expr: "sum by (job, namespace, class, objective, verdict) (\n  increase(llm_sidecar_slo_verdicts_total{objective!=\"deadline\", verdict!=\"unmeasured\"}[1h])\n)\n"
    - record: llm_sidecar:missed:ratio1h
      expr: 'sum without (verdict) (llm_sidecar:verdicts:increase1h{verdict="missed"})

        / (sum without (verdict) (llm_sidecar:verdicts:increase1h) > 0)

        '
    - record: llm_sidecar:verdicts:increase6h
      expr: "sum by (job, namespace, class, objective, verdict) (\n  increase(llm_sidecar_slo_verdicts_total{objective!=\"deadline\", verdict!=\"unmeasured\"}[6h])\n)\n"
    - record: llm_sidecar:missed:ratio6h
      expr: 'sum without (verdict) (llm_sidecar:verdicts:increase6h{verdict="missed"})

        / (sum without (verdict) (llm_sidecar:verdicts:increase6h) > 0)

        '
    - record: llm_sidecar:missing
      expr: "group by (job, namespace, class, objective) (\n    llm_sidecar_slo_verdicts_total{objective!=\"deadline\", verdict=\"missed\"}\n  > llm_sidecar_slo_verdicts_total{objective!=\"deadline\", verdict=\"missed\"} offset 2m\n  unless on (job, namespace, instance) max_over_time(llm_sidecar_ordinary_load[2m]) == 1\n)\n"
    - alert: LLMBudgetBurningFast
      expr: 'llm_sidecar:missed:ratio1h > on (job, namespace, class) group_left () llm_sidecar:burn_limit:fast

        and llm_sidecar:missed:ratio5m > on (job, namespace, class) group_left () llm_sidecar:burn_limit:fast

        and ignoring (verdict) round(llm_sidecar:verdicts:increase1h{verdict="missed"}) >= 10

        and ignoring (verdict) round(llm_sidecar:verdicts:increase5m{verdict="missed"}) >= 5

        and count_over_time(llm_sidecar:missing[10m:2m]) >= 3

        '
      for: 1m
      labels:
        severity: critical
        window: 1h
      annotations:
        summary: '{{ $value | humanizePercentage }} of {{ $labels.class }} requests to {{ $labels.job }} missed {{ $labels.objective }} in the last hour {{- range printf "llm_sidecar:budget{job=%q, namespace=%q, class=%q}" $labels.job $labels.namespace $labels.class | query }}; the goal allows {{ .Value | humanizePercentage }}{{ end }}'
        runbook: docs/reference/alerts.md#llmbudgetburningfast
    - alert: LLMBudgetBurningSteadily
      expr: 'llm_sidecar:missed:ratio6h > on (job, namespace, class) group_left () llm_sidecar:burn_limit:slow

        and llm_sidecar:missed:ratio30m > on (job, namespace, class) group_left () llm_sidecar:burn_limit:slow

        and ignoring (verdict) round(llm_sidecar:verdicts:increase6h{verdict="missed"}) >= 10

        and count_over_time(llm_sidecar:missing[1h:2m]) >= 3

        '
      for: 5m
      labels:
        severity: critical
        window: 6h
      annotations:
        summary: '{{ $value | humanizePercentage }} of {{ $labels.class }} requests to {{ $labels.job }} missed {{ $labels.objective }} in the last 6 hours {{- range printf "llm_sidecar:budget{job=%q, namespace=%q, class=%q}" $labels.job $labels.namespace $labels.class | query }}; the goal allows {{ .Value | humanizePercentage }}{{ end }}'
        runbook: docs/reference/alerts.md#llmbudgetburningsteadily
    - alert: LLMRecentlyPaged
      expr: "group by (job, namespace) (\n  max_over_time(ALERTS{alertname=~\"LLM.+\", severity=\"critical\", window=\"\", alertstate=\"firing\"}[7m])\n)\n"
      labels:
        severity: info
        window: 1h
      annotations:
        summary: '{{ $labels.job }} had a page in the last 7 minutes'
        runbook: docs/reference/alerts.md#llmrecentlypaged
    - alert: LLMRecentlyPaged
      expr: "group by (job, namespace) (\n  max_over_time(ALERTS{alertname=~\"LLM.+\", severity=\"critical\", window!=\"6h\", alertstate=\"firing\"}[35m])\n)\n"
      labels:
        severity: info
        window: 6h
      annotations:
        summary: '{{ $labels.job }} had a page in the last 35 minutes'
        runbook: docs/reference/alerts.md#llmrecentlypaged
  - name: llm-sidecar-budget-days
    interval: 2m
    rules:
    - record: llm_sidecar:verdicts:increase3d
      expr: "sum by (job, namespace, class, objective, verdict) (\n  increase(llm_sidecar_slo_verdicts_total{objective!=\"deadline\", verdict!=\"unmeasured\"}[3d])\n)\n"
    - record: llm_sidecar:missed:ratio3d
      expr: 'sum without (verdict) (llm_sidecar:verdicts:increase3d{verdict="missed"})

        / (sum without (verdict) (llm_sidecar:verdicts:increase3d) > 0)

        '
    - alert: LLMBudgetOverspent
      expr: 'llm_sidecar:missed:ratio3d > on (job, namespace, class) group_left () llm_sidecar:budget

        and llm_sidecar:missed:ratio6h > on (job, namespace, class) group_left () llm_sidecar:budget

        and ignoring (verdict) round(llm_sidecar:verdicts:increase3d{verdict="missed"}) >= 5

        '
      for: 1h
      labels:
        severity: warning
        window: 3d
      annotations:
        summary: '{{ $value | humanizePercentage }} of {{ $labels.class }} requests to {{ $labels.job }} missed {{ $labels.objective }} in the last 3 days {{- range printf "llm_sidecar:budget{job=%q, namespace=%q, class=%q}" $labels.job $labels.namespace $labels.class | query }}; the goal allows {{ .Value | humanizePercentage }}{{ end }}'
        runbook: docs/reference/alerts.md#llmbudgetoverspent
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: llm-slo-sidecar-drift
  labels:
    app.kubernetes.io/name: llm-slo-sidecar
    release: kube-prometheus-stack
spec:
  groups:
  - name: llm-sidecar-drift
    interval: 2m
    rules:
    - record: llm_sidecar:length_tokens:mean1d
      expr: 'sum by (job, namespace, class) (increase(llm_sidecar_input_length_tokens_sum[1d]))

        / (sum by (job, namespace, class) (increase(llm_sidecar_input_length_tokens_count[1d])) >= 200)

        '
      labels:
        length: input
    - record: llm_sidecar:length_tokens:mean1d
      expr: 'sum by (job, namespace, class) (increase(llm_sidecar_output_length_tokens_sum[1d]))

        / (sum by (job, namespace, class) (increase(llm_sidecar_output_length_tokens_count[1d])) >= 200)

        '
      labels:
        length: output
    - record: llm_sidecar:length_tokens:change
      expr: 'llm_sidecar:length_tokens:mean1d

        / (avg_over_time(llm_sidecar:length_tokens:mean1d[7d] offset 1d) > 0)

        '
    - alert: LLMJobSizeDrift
      expr: llm_sidecar:length_tokens:change > 1.5 or llm_sidecar:length_tokens:change < 0.5
      for: 2h
      labels:
        severity: warning
      annotations:
        summary: The mean {{ $labels.length }} of {{ $labels.class }} requests to {{ $labels.job }} in the last day is {{ printf "%.2f" $value }} times as long as in the week before
        runbook: docs/reference/alerts.md#llmjobsizedrift
    - record: llm_sidecar:models
      expr: group by (job, namespace, model, version) (llm_sidecar_upstream_model_info)
    - record: llm_sidecar:engines
      expr: group by (job, namespace, engine, version) (llm_sidecar_upstream_info{engine!="unknown"})
    - alert: LLMModelChanged
      expr: 'llm_sidecar:models

        unless max_over_time(llm_sidecar:models[7d] offset 1d)

        and on (job, namespace) max_over_time(llm_sidecar:models[7d] offset 1d)

        '
      for: 1h
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.job }} now serves {{ $labels.model }}{{ with $labels.version }} ({{ . }}){{ end }}, which it did not in the week before'
        runbook: docs/reference/alerts.md#llmmodelchanged
    - alert: LLMEngineChanged
      expr: 'llm_sidecar:engines

        unless max_over_time(llm_sidecar:engines[7d] offset 1d)

        and on (job, namespace) max_over_time(llm_sidecar:engines[7d] offset 1d)

        '
      for: 1h
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.job }} now runs on {{ $labels.engine }}{{ with $labels.version }} {{ . }}{{ end }}, which it did not in the week before'
        runbook: docs/reference/alerts.md#llmenginechanged
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: llm-slo-sidecar-incidents
  labels:
    app.kubernetes.io/name: llm-slo-sidecar
    release: kube-prometheus-stack
spec:
  groups:
  - name: llm-sidecar-incidents
    interval: 5s
    rules:
    - record: llm_sidecar:incidents
      expr: "group by (job, namespace, instance, cause, summary, action) (\n  llm_sidecar_incident_info\n  or on (job, namespace, instance) llm_sidecar_incident_open == 1\n  or (\n    llm_sidecar:incidents\n    unless on (job, namespace, instance) llm_sidecar_incident_open\n    unless (\n      llm_sidecar:incidents and on (job, namespace) llm_sidecar_build_info\n      unless on (job, namespace, instance) last_over_time(llm_sidecar_build_info[3m])\n    )\n    and on (job, namespace) last_over_time(llm_sidecar:targets[1h])\n  )\n)\n"
    - alert: LLMIncident
      expr: group by (job, namespace) (llm_sidecar:incidents)
      labels:
        severity: critical
      annotations:
        cause: '{{ printf "llm_sidecar:incidents{job=%q, namespace=%q}" $labels.job $labels.namespace | query | sortByLabel "cause" | first | label "cause" }}'
        summary: '{{ with printf "llm_sidecar:incidents{job=%q, namespace=%q}" $labels.job $labels.namespace | query | sortByLabel "instance" | sortByLabel "cause" | first -}} {{ $labels.job }} has an incident, {{ .Labels.cause }}, at {{ .Labels.instance }}. {{- with .Labels.summary }} {{ . }}{{ end }}{{ end }}'
        action: '{{ printf "llm_sidecar:incidents{job=%q, namespace=%q}" $labels.job $labels.namespace | query | sortByLabel "instance" | sortByLabel "cause" | first | label "action" }}'
        runbook: docs/reference/incidents.md#{{ printf "llm_sidecar:incidents{job=%q, namespace=%q}" $labels.job $labels.namespace | query | sortByLabel "cause" | first | label "cause" }}
    - alert: LLMUpstreamDown
      expr: group by (job, namespace) (llm_sidecar:incidents{cause=~"engine_down|model_loading"})
      labels:
        severity: info
      annotations:
        summary: An engine of {{ $labels.job }} is down, or is taking too long to load
        runbook: docs/reference/alerts.md#llmupstreamdown
    - alert: LLMEngineStalled
      expr: "group by (job, namespace, instance, upstream) (\n  last_over_time(llm_sidecar_upstream_up[3m])\n  and on (job, namespace, instance) llm_sidecar:incidents{cause=\"engine_stalled\"}\n  unless on (job, namespace, instance, upstream) (\n    (\n      llm_sidecar_output_events_total > llm_sidecar_output_events_total offset 30s\n      or max_over_time(llm_sidecar_upstream_in_flight_requests[1m]) == 0\n    )\n    and on (job, namespace, instance)\n    count by (job, namespace, instance) (llm_sidecar_upstream_up) > 1\n  )\n)\n"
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
        summary: '{{ $class := printf "job=%q, namespace=%q, class=%q" $labels.job $labels.namespace $labels.class -}} {{ $value }} {{ $labels.class }} requests to {{ $labels.job }} are waiting past the target {{- range printf "max(llm_sidecar_slo_target_seconds{%s, objective=''wait''})" $class | query }} of {{ .Value | humanizeDuration }}{{ end }} {{- range printf "max(llm_sidecar_oldest_wait_seconds{%s})" $class | query }}, the oldest for {{ .Value | humanizeDuration }}{{ end }}'
        runbook: docs/reference/alerts.md#llmwaittargetbreached
    - alert: LLMEngineQueueing
      expr: 'sum by (job, namespace) (llm_sidecar_engine_waiting_requests) > 0

        and on (job, namespace) llm_sidecar:incidents

        '
      labels:
        severity: info
      annotations:
        summary: '{{ $value }} requests to {{ $labels.job }} are queued inside the engine'
        runbook: docs/reference/alerts.md#llmenginequeueing
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: llm-slo-sidecar-measuring
  labels:
    app.kubernetes.io/name: llm-slo-sidecar
    release: kube-prometheus-stack
spec:
  groups:
  - name: llm-sidecar-measuring
    interval: 30s
    rules:
    - alert: LLMProbeFailing
      expr: "llm_sidecar_probe_up == 0\nunless (\n  llm_sidecar_probe_up{probe=\"engine\"}\n  and on (job, namespace, instance) llm_sidecar_upstream_up == 0\n)\n"
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: The {{ $labels.probe }} probe at {{ $labels.instance }} has failed for over 10 minutes
        runbook: docs/reference/alerts.md#llmprobefailing
    - alert: LLMExporterFailing
      expr: 'round(increase(llm_sidecar_exporter_dropped_total[5m])) > 0

        or llm_sidecar_exporter_up == 0

        '
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: The {{ $labels.exporter }} exporter at {{ $labels.instance }} is failing, and lost {{ $value }} items in the last 5 minutes
        runbook: docs/reference/alerts.md#llmexporterfailing
    - alert: LLMSidecarLagging
      expr: llm_sidecar_event_loop_lag_seconds > 0.25
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: The sidecar at {{ $labels.instance }} delays streams, and mistimes them, by up to {{ $value | humanizeDuration }}
        runbook: docs/reference/alerts.md#llmsidecarlagging
    - alert: LLMSidecarFaults
      expr: round(increase(llm_sidecar_faults_total[1h])) > 0
      for: 1m
      labels:
        severity: warning
      annotations:
        summary: 'Faults in the {{ $labels.component }} code of the sidecar at {{ $labels.instance }} in the last hour: {{ $value }}'
        runbook: docs/reference/alerts.md#llmsidecarfaults
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: llm-slo-sidecar-resources
  labels:
    app.kubernetes.io/name: llm-slo-sidecar
    release: kube-prometheus-stack
spec:
  groups:
  - name: llm-sidecar-resources
    interval: 30s
    rules:
    - alert: LLMKVCachePressure
      expr: 'avg_over_time(llm_sidecar_engine_kv_cache_usage_ratio[5m]) > 0.9

        and avg_over_time(llm_sidecar_engine_waiting_requests[5m]) >= 1

        '
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: The KV cache of {{ $labels.upstream }} behind {{ $labels.instance }} is {{ $value | humanizePercentage }} full, and requests are queueing
        runbook: docs/reference/alerts.md#llmkvcachepressure
    - alert: LLMEnginePreempting
      expr: round(increase(llm_sidecar_engine_preemptions_total[5m])) >= 5
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: Engine {{ $labels.upstream }} behind {{ $labels.instance }} preempted {{ $value }} requests in the last 5 minutes
        runbook: docs/reference/alerts.md#llmenginepreempting
    - alert: LLMGPUFault
      expr: llm_sidecar_gpu_fault == 1
      for: 1m
      labels:
        severity: warning
      annotations:
        summary: GPU {{ $labels.gpu }} at {{ $labels.instance }} is lost or needs a reset
        runbook: docs/reference/alerts.md#llmgpufault
    - alert: LLMGPUThrottled
      expr: avg_over_time(llm_sidecar_gpu_throttled{reason!="power_cap"}[5m]) > 0.5
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: GPU {{ $labels.gpu }} at {{ $labels.instance }} was slowed down ({{ $labels.reason }}) for {{ $value | humanizePercentage }} of the last 5 minutes
        runbook: docs/reference/alerts.md#llmgputhrottled
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: llm-slo-sidecar-scaling
  labels:
    app.kubernetes.io/name: llm-slo-sidecar
    release: kube-prometheus-stack
spec:
  groups:
  - name: llm-sidecar-scaling
    interval: 15s
    rules:
    - record: llm_sidecar:saturation:ratio
      expr: "sum by (job, namespace) (llm_sidecar_saturation_requests)\n/ (\n  avg by (job, namespace) (llm_sidecar_replica_slots)\n  * count by (job, namespace) (llm_sidecar_upstream_up)\n)\n"
    - record: llm_sidecar:lead:seconds
      expr: max by (job, namespace) (llm_sidecar_autoscaling_lead_seconds)
    - record: llm_sidecar:load:slots
      expr: "sum by (job, namespace) (llm_sidecar_saturation_requests{state!~\"queued|engine_queued\"})\n+ sum by (job, namespace) (llm_sidecar_saturation_requests{state=~\"queued|engine_queued\"})\n* clamp_max(\n  (\n    avg by (job, namespace) (llm_sidecar_service_time_seconds > 0)\n    or 0 * llm_sidecar:lead:seconds\n  )\n  / clamp_min(llm_sidecar:lead:seconds, 60),\n  1\n)\n"
    - record: llm_sidecar:load:slots_avg1m
      expr: avg_over_time(llm_sidecar:load:slots[55s])
    - record: llm_sidecar:load:slots_avg5m
      expr: avg_over_time(llm_sidecar:load:slots[295s])
    - record: llm_sidecar:load:slots_ahead
      expr: 'llm_sidecar:load:slots_avg1m

        + clamp_min(llm_sidecar:load:slots_avg5m - llm_sidecar:load:slots_avg5m offset 5m, 0)

        * llm_sidecar:lead:seconds / 300

        or llm_sidecar:load:slots_avg1m

        '
    - record: llm_sidecar:needed_replicas
      expr: "ceil(\n  llm_sidecar:load:slots_ahead\n  * (1 + max by (job, namespace) (llm_sidecar_autoscaling_headroom_ratio))\n  / avg by (job, namespace) (llm_sidecar_replica_slots)\n  - 1e-9\n)\nor count by (job, namespace) (llm_sidecar_upstream_up) * (llm_sidecar:load:slots_ahead > bool 0)\n"
    - record: llm_sidecar:desired_replicas
      expr: "label_replace(\n  llm_sidecar:needed_replicas > max by (job, namespace) (llm_sidecar_autoscaling_min_replicas)\n  or max by (job, namespace) (llm_sidecar_autoscaling_min_replicas),\n  \"workload\", \"$1\", \"job\", \"(?:.*/)?(.*)\"\n)\n"
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: llm-slo-sidecar-scheduling
  labels:
    app.kubernetes.io/name: llm-slo-sidecar
    release: kube-prometheus-stack
spec:
  groups:
  - name: llm-sidecar-scheduling
    interval: 30s
    rules:
    - alert: LLMStoppingRuleEngaged
      expr: max by (job, namespace, class) (avg_over_time(llm_sidecar_class_held{by="stopping_rule"}[10m])) > 0.5
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: A stopping rule held back {{ $labels.class }} requests to {{ $labels.job }} for {{ $value | humanizePercentage }} of the last 10 minutes
        runbook: docs/reference/alerts.md#llmstoppingruleengaged
    - alert: LLMQueuePaused
      expr: max without (by) (llm_sidecar_class_held{by="operator"}) == 1
      for: 30m
      labels:
        severity: warning
      annotations:
        summary: The {{ $labels.class }} class at {{ $labels.instance }} has been paused for over 30 minutes
        runbook: docs/reference/alerts.md#llmqueuepaused
    - alert: LLMReloadRefused
      expr: llm_sidecar_config_reload_ok == 0
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: The sidecar at {{ $labels.instance }} refused its config file, and keeps the old settings
        runbook: docs/reference/alerts.md#llmreloadrefused
    - alert: LLMRetryBudgetSpent
      expr: round(sum by (job, namespace) (increase(llm_sidecar_incidents_total{kind="retry_budget_spent"}[5m]))) >= 5
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: '{{ $value }} failed requests to {{ $labels.job }} in the last 5 minutes were not retried, because the retry budget was spent'
        runbook: docs/reference/alerts.md#llmretrybudgetspent
    - record: llm_sidecar:overflow:increase10m
      expr: sum by (job, namespace, class, outcome) (increase(llm_sidecar_overflow_requests_total[10m]))
    - alert: LLMOverflowSustained
      expr: '(round(sum without (outcome) (llm_sidecar:overflow:increase10m)) >= 10)

        / sum by (job, namespace, class) (increase(llm_sidecar_outcomes_total[10m]))

        > 0.1

        '
      for: 30m
      labels:
        severity: warning
      annotations:
        summary: '{{ $value | humanizePercentage }} of {{ $labels.class }} requests to {{ $labels.job }} in the last 10 minutes went to the overflow'
        runbook: docs/reference/alerts.md#llmoverflowsustained
    - alert: LLMOverflowFailing
      expr: "(\n  round(sum by (job, namespace) (\n    llm_sidecar:overflow:increase10m{outcome=~\"upstream_error|timeout|rejected|client_error\"}\n  )) >= 5\n)\n/ sum by (job, namespace) (llm_sidecar:overflow:increase10m)\n> 0.25\n"
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: The overflow of {{ $labels.job }} failed {{ $value | humanizePercentage }} of its requests in the last 10 minutes
        runbook: docs/reference/alerts.md#llmoverflowfailing
    - alert: LLMOverflowPriceStale
      expr: floor((time() - min by (job, namespace) (llm_sidecar_overflow_price_timestamp_seconds)) / 86400) >= 90
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: The overflow price of {{ $labels.job }} is {{ $value }} days old, so its charges may be wrong
        runbook: docs/reference/alerts.md#llmoverflowpricestale
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: llm-slo-sidecar-traffic
  labels:
    app.kubernetes.io/name: llm-slo-sidecar
    release: kube-prometheus-stack
spec:
  groups:
  - name: llm-sidecar-traffic
    interval: 30s
    rules:
    - record: llm_sidecar:outcomes:increase5m
      expr: sum by (job, namespace, class, outcome) (increase(llm_sidecar_outcomes_total[5m]))
    - record: llm_sidecar:retries:increase5m
      expr: sum by (job, namespace, class) (increase(llm_sidecar_retries_total[5m]))
    - alert: LLMRequestsAbandoned
      expr: "sum without (outcome) (round(llm_sidecar:outcomes:increase5m{outcome=\"abandoned\"}) >= 5)\n/ sum without (outcome) (llm_sidecar:outcomes:increase5m)\n> 0.1\nand round(sum by (job, namespace, class) (\n  increase(llm_sidecar_slo_verdicts_total{objective=\"on_time\", verdict=\"missed\"}[5m])\n)) >= 5\n"
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: Callers gave up on {{ $value | humanizePercentage }} of {{ $labels.class }} requests to {{ $labels.job }} before any answer, in the last 5 minutes
        runbook: docs/reference/alerts.md#llmrequestsabandoned
    - alert: LLMRequestsShed
      expr: 'sum without (outcome) (round(llm_sidecar:outcomes:increase5m{outcome="rejected"}) >= 5)

        / sum without (outcome) (llm_sidecar:outcomes:increase5m)

        > 0.05

        '
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.job }} turned away {{ $value | humanizePercentage }} of {{ $labels.class }} requests in the last 5 minutes'
        runbook: docs/reference/alerts.md#llmrequestsshed
    - alert: LLMRetryStorm
      expr: '(round(llm_sidecar:retries:increase5m) >= 20)

        / sum by (job, namespace, class) (increase(llm_sidecar_arrivals_total[5m]))

        > 0.3

        '
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: '{{ $value | humanizePercentage }} of {{ $labels.class }} requests to {{ $labels.job }} in the last 5 minutes were retries'
        runbook: docs/reference/alerts.md#llmretrystorm
    - alert: LLMTrafficBypassingSidecar
      expr: 'avg_over_time(llm_sidecar_engine_running_requests[10m]) >= 0.5

        and max_over_time(llm_sidecar_upstream_in_flight_requests[10m]) == 0

        unless on (job, namespace, instance) increase(llm_sidecar_arrivals_total[10m]) > 0

        '
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: Engine {{ $labels.upstream }} behind {{ $labels.instance }} is running {{ printf "%.1f" $value }} requests on average, and none came through the sidecar
        runbook: docs/reference/alerts.md#llmtrafficbypassingsidecar
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: llm-slo-sidecar-waiting
  labels:
    app.kubernetes.io/name: llm-slo-sidecar
    release: kube-prometheus-stack
spec:
  groups:
  - name: llm-sidecar-waiting
    interval: 15s
    rules:
    - record: llm_sidecar:served:rate2m
      expr: "sum by (job, namespace, instance) (\n  clamp_min(\n      rate(llm_sidecar_outcomes_total{outcome=~\"completed|unusable|cancelled\"}[2m])\n    - rate(llm_sidecar_overflow_requests_total[2m]),\n    0\n  )\n  or rate(llm_sidecar_outcomes_total{outcome=~\"completed|unusable|cancelled\"}[2m])\n)\n"
    - record: llm_sidecar:backlog
      expr: "sum by (job, namespace) (llm_sidecar_in_flight_requests{phase=\"queued\"})\n+ sum by (job, namespace) (\n    llm_sidecar_engine_waiting_requests\n    or on (job, namespace, instance) llm_sidecar_in_flight_requests{phase=\"awaiting_output\"}\n  )\n"
    - alert: LLMBacklogGrowing
      expr: "llm_sidecar:backlog / sum by (job, namespace) (llm_sidecar:served:rate2m)\n> min by (job, namespace) (\n    llm_sidecar_slo_target_seconds{objective=~\"wait|completion\"}\n    and on (job, namespace, instance, class)\n    llm_sidecar_in_flight_requests{phase!=\"streaming\"} > 0\n  )\nand llm_sidecar:backlog >= 10\nand llm_sidecar:backlog >= 5 + (llm_sidecar:backlog offset 3m)\n"
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: The backlog of {{ $labels.job }} has grown to {{ range printf "llm_sidecar:backlog{job=%q, namespace=%q}" $labels.job $labels.namespace | query }}{{ .Value }}{{ end }} requests, and {{ if lt $value 1e9 }}would take {{ $value | humanizeDuration }} to clear with no new arrivals{{ else }}none is being served{{ end }}
        runbook: docs/reference/alerts.md#llmbackloggrowing
