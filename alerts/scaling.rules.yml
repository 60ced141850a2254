# How many replicas each service needs. docs/reference/autoscaling.md explains the formula, and
# sidecar/planning/forecast/autoscaler.py is the same one, for `sidecar plan`.
groups:
  - name: llm-sidecar-scaling
    interval: 15s
    rules:
      - record: llm_sidecar:saturation:ratio
        expr: |
          sum by (job, namespace) (llm_sidecar_saturation_requests)
          / (
            avg by (job, namespace) (llm_sidecar_replica_slots)
            * count by (job, namespace) (llm_sidecar_upstream_up)
          )

      - record: llm_sidecar:lead:seconds
        expr: max by (job, namespace) (llm_sidecar_autoscaling_lead_seconds)

      # A backlog needs only the slots that would clear it within one cold start, or a minute.
      - record: llm_sidecar:load:slots
        expr: |
          sum by (job, namespace) (llm_sidecar_saturation_requests{state!~"queued|engine_queued"})
          + sum by (job, namespace) (llm_sidecar_saturation_requests{state=~"queued|engine_queued"})
          * clamp_max(
            (
              avg by (job, namespace) (llm_sidecar_service_time_seconds > 0)
              or 0 * llm_sidecar:lead:seconds
            )
            / clamp_min(llm_sidecar:lead:seconds, 60),
            1
          )

      # Just short of whole minutes, because Prometheus 2 and 3 differ on a sample at a window's edge.
      - record: llm_sidecar:load:slots_avg1m
        expr: avg_over_time(llm_sidecar:load:slots[55s])
      - record: llm_sidecar:load:slots_avg5m
        expr: avg_over_time(llm_sidecar:load:slots[295s])

      # The load one cold start from now, if it goes on rising as between the last two five-minute means.
      - record: llm_sidecar:load:slots_ahead
        expr: |
          llm_sidecar:load:slots_avg1m
          + clamp_min(llm_sidecar:load:slots_avg5m - llm_sidecar:load:slots_avg5m offset 5m, 0)
          * llm_sidecar:lead:seconds / 300
          or llm_sidecar:load:slots_avg1m

      # While no replica's slots are known, a service with any load keeps the replicas that it has.
      - record: llm_sidecar:needed_replicas
        expr: |
          ceil(
            llm_sidecar:load:slots_ahead
            * (1 + max by (job, namespace) (llm_sidecar_autoscaling_headroom_ratio))
            / avg by (job, namespace) (llm_sidecar_replica_slots)
            - 1e-9
          )
          or count by (job, namespace) (llm_sidecar_upstream_up) * (llm_sidecar:load:slots_ahead > bool 0)

      # `workload` is the job after its last slash, because an HPA cannot select a value that has one.
      - record: llm_sidecar:desired_replicas
        expr: |
          label_replace(
            llm_sidecar:needed_replicas > max by (job, namespace) (llm_sidecar_autoscaling_min_replicas)
            or max by (job, namespace) (llm_sidecar_autoscaling_min_replicas),
            "workload", "$1", "job", "(?:.*/)?(.*)"
          )
