# The chart links to alerts/ and dashboards/. To move it out of the repository, use helm package.

# Required: the LLM server, such as http://vllm:8000
# The pod stays ready while that is down, so that callers get an error that is counted.
upstream: ""

image:
  # Required: where you pushed the image.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The sidecar's config file. `upstream` gives the URL, and the chart sets the listeners and shutdown.
config: {}
# As in a container: for SIDECAR_ADMIN_TOKEN, OTEL_* and the like.
env: []
envFrom: []
# For the files that the config names, such as a CA or a tokenizer.
volumes: []
volumeMounts: []

# Each replica sees only its own requests, so a retry that reaches another is not linked,
# unless they are a fleet: see docs/reference/fleet.md.
replicas: 1

service:
  type: ClusterIP
  port: 8800

# The pod's grace period follows from these.
shutdown:
  delaySeconds: 15
  drainSeconds: 300

# Keeps the journals, the hashing key and the saved state on a volume that outlives the pod, and
# the release. With no default storage class, name one, or set enabled to false.
persistence:
  enabled: true
  # shared: a Deployment whose pods share one claim, and so one node. If that node is full or
  # cordoned, a roll-out waits and the old pod serves on. Use two replicas to ride out a drain.
  # perReplica: a StatefulSet, with a claim for each pod. Set it if an autoscaler scales this chart,
  # with a minimum of two. Its class and size cannot change later. A change of mode starts with
  # empty volumes, and keeps the old claim.
  # auto: shared for one replica or an existingClaim, and otherwise perReplica.
  mode: auto
  existingClaim: ""
  # Of local or block volumes. SQLite is not safe on NFS.
  storageClass: ""
  size: 5Gi

# These need the Prometheus Operator. Rules and dashboards cover a whole cluster: enable them once.
podMonitor:
  enabled: true
  interval: 15s
rules:
  enabled: true
dashboards:
  enabled: true
  labels:
    grafana_dashboard: "1"
# On the PodMonitor and the rules. kube-prometheus-stack selects on the name of its own release.
prometheusLabels:
  release: kube-prometheus-stack

# No CPU limit: throttling would delay tokens, and the engine would get the blame.
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 1Gi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  fsGroup: 65532
  # Otherwise each start would make the hashing key readable by the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
