# Adds the sidecar to each Deployment, and retargets each Service, that has the label
# llm-slo-sidecar/engine: vllm (or: other). The engine must be the pod's first container.
# The Deployment becomes a StatefulSet, unless it has the label llm-slo-sidecar/keep: deployment.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [engine-pre-stop.yaml]

configMapGenerator:
  - name: llm-slo-sidecar
    files: [config.yaml]

patches:
  - path: pod.yaml
    target: &deployments
      kind: Deployment
      labelSelector: llm-slo-sidecar/engine in (vllm,other)
  - path: container.yaml
    target: *deployments
  - target: {kind: Deployment, labelSelector: llm-slo-sidecar/engine=vllm}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --enable-per-request-metrics}
  - target: {kind: Deployment, labelSelector: "llm-slo-sidecar/engine in (vllm,other),llm-slo-sidecar/keep=deployment"}
    path: state-in-pod.yaml
  - target: &stateful
      kind: Deployment
      labelSelector: llm-slo-sidecar/engine in (vllm,other),llm-slo-sidecar/keep!=deployment
    path: state-owner.yaml
  - target: *stateful
    path: state-claims.yaml
    options: {allowKindChange: true}
  - target:
      kind: Service
      labelSelector: llm-slo-sidecar/engine in (vllm,other)
    patch: |-
      - {op: add, path: /spec/ports/0/targetPort, value: sidecar-proxy}

# Unlike a patch, this needs no container name and keeps a postStart hook.
replacements:
  - source: {kind: EnginePreStop, fieldPath: preStop}
    targets:
      - select: *deployments
        fieldPaths: [spec.template.spec.containers.0.lifecycle.preStop]
        options: {create: true}
