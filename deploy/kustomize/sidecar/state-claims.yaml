# Only a StatefulSet gives each pod a volume that outlives it. One claim for a Deployment would tie
# all replicas to one node, and a roll-out would wait for ever if that node had no spare GPU.
- {op: replace, path: /kind, value: StatefulSet}
- {op: copy, from: /metadata/name, path: /spec/serviceName}
# New replicas load their models at the same time. A roll-out still takes one at a time.
- {op: add, path: /spec/podManagementPolicy, value: Parallel}
- op: add
  path: /spec/volumeClaimTemplates
  value:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: sidecar-state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
