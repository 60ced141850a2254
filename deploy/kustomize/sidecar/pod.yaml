apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels:
        llm-slo-sidecar/injected: "true"
    spec:
      # The sidecar's delay and drain, and a minute for the engine to exit.
      terminationGracePeriodSeconds: 375
      volumes:
        - name: sidecar-config
          configMap: {name: llm-slo-sidecar}
