# An ordinary container. A native sidecar would be told to drain only after the engine had gone.
- op: add
  path: /spec/template/spec/containers/-
  value:
    name: llm-slo-sidecar
    image: llm-slo-sidecar
    args: [serve, --config, /etc/llm-slo-sidecar/config.yaml]
    env:
      - {name: SIDECAR_LISTEN, value: "0.0.0.0:8800"}
      - {name: SIDECAR_ADMIN_LISTEN, value: "0.0.0.0:8801"}
      # Here, so that they survive when config.yaml is replaced.
      - {name: SIDECAR_SHUTDOWN__DELAY, value: 15s}
      - {name: SIDECAR_SHUTDOWN__DRAIN, value: 300s}
    envFrom:
      - secretRef: {name: llm-slo-sidecar, optional: true}
    ports:
      - {name: sidecar-proxy, containerPort: 8800}
      - {name: sidecar-admin, containerPort: 8801}
    readinessProbe:
      httpGet: {path: /readyz, port: sidecar-admin}
      periodSeconds: 5
      timeoutSeconds: 5
    # Patient, because a restart cuts every stream.
    livenessProbe:
      httpGet: {path: /healthz, port: sidecar-admin}
      timeoutSeconds: 5
      failureThreshold: 6
    # No CPU limit: throttling would delay tokens, and the engine would get the blame.
    resources:
      requests: {cpu: 250m, memory: 256Mi}
      limits: {memory: 1Gi}
    securityContext:
      runAsNonRoot: true
      runAsUser: 65532
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
    volumeMounts:
      - {name: sidecar-config, mountPath: /etc/llm-slo-sidecar, readOnly: true}
      - {name: sidecar-state, mountPath: /var/lib/llm-slo-sidecar}
