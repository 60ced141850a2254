# Everything. Rules and dashboards cover a whole cluster, so for a second model take only
# sidecar/ and pod-monitor/.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [sidecar, pod-monitor, monitoring]
