# Stands for the manifests that you have. The sidecar needs only the two llm-slo-sidecar labels.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
  labels:
    llm-slo-sidecar/engine: vllm
spec:
  # A roll-out stops a pod before it starts its successor, so another must serve meanwhile.
  replicas: 2
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      # Otherwise the Service's name gives it a VLLM_PORT that it refuses.
      enableServiceLinks: false
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.34.0
          args: [HuggingFaceTB/SmolLM2-135M-Instruct]
          env:
            - {name: HOME, value: /cache}
            - {name: USER, value: vllm}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources:
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: cache, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
  labels:
    llm-slo-sidecar/engine: vllm
spec:
  selector: {app: vllm}
  ports:
    - {name: http, port: 8000, targetPort: http}
