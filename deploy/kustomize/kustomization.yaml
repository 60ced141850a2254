# What this changes, in objects with the label llm-slo-sidecar/engine:
# - The Deployment becomes a StatefulSet with a 5 GiB claim for each pod. It loses strategy,
#   progressDeadlineSeconds and paused. Each such workload is the job llm-slo-sidecar/NAME.
# - The pod gains the sidecar on ports 8800 and 8801, and fsGroup 65532, which applies to the
#   engine's volumes too. A Guaranteed pod becomes Burstable, as the sidecar has no CPU limit.
# - The first container's preStop hook is replaced, and with the label's value `vllm` its args
#   gain --enable-per-request-metrics.
# - The Service's first port leads to the sidecar. While the Service has the label, never undo to
#   a revision without the sidecar: it would have no endpoints.
#
# What it needs:
# - The engine on port 8000, and bash in its image.
# - If vLLM is started by `sh -c "vllm serve ..."`, that flag written into the string, since the
#   shell drops the appended one. If all is in `command`, add `args: []`.
# - The value `other`, which adds no flag, for other engines, and for a vLLM that lacks the flag
#   or has --disable-log-stats and so would not start.
# - Ports 8800 and 8801 open in any NetworkPolicy. The engine's port stays open, so callers that
#   use pod addresses bypass the sidecar.
#
# A Secret named llm-slo-sidecar, if there is one, gives variables such as SIDECAR_ADMIN_TOKEN.
# The sidecar's container sees no GPU, so set probes.dcgm_url to read one.
#
# An ending pod serves new requests for 15 s, and gives running ones 300 s. For longer streams,
# patch SIDECAR_SHUTDOWN__DRAIN and the grace period of 375 s together. The pods of the Deployment
# that is first replaced have no such hook.
#
# For a second model, list only sidecar and pod-monitor as components. Without the Prometheus
# Operator, list only sidecar.
# Everything. Rules and dashboards cover a whole cluster, so for a second model take only
# sidecar/ and pod-monitor/.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [sidecar, pod-monitor, monitoring]
