# Drops what a StatefulSet does not have, and lets the sidecar's user write a new volume.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  strategy: null
  progressDeadlineSeconds: null
  paused: null
  template:
    spec:
      # It applies to the engine's volumes too.
      securityContext: {fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}
