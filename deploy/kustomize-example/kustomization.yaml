apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [vllm.yaml]
components: [../kustomize]

images:
  - {name: llm-slo-sidecar, newName: registry.example.com/llm-slo-sidecar, newTag: 0.1.0}

patches:
  # Optional: your own settings. They replace the component's, and a change rolls the pods.
  - patch: |-
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: llm-slo-sidecar}
      data:
        config.yaml: |
          upstreams: [{url: "http://127.0.0.1:8000"}]
          request_usage: true
          classes:
            interactive: {targets: {wait: 3s}}
  # Optional: the name of your kube-prometheus-stack release, if it has another.
  - target: {group: monitoring.coreos.com, labelSelector: app.kubernetes.io/name=llm-slo-sidecar}
    patch: |-
      - {op: replace, path: /metadata/labels/release, value: monitoring}
