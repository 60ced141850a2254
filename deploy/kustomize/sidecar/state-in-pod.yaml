apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      volumes:
        # No sizeLimit: passing it would evict the engine too. The journal bounds itself.
        - name: sidecar-state
          emptyDir: {}
