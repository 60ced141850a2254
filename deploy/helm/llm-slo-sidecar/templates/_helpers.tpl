{{/* A Service name has at most 63 characters. */}}
{{- define "llm-slo-sidecar.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "llm-slo-sidecar.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes (list ROOT SUFFIX EXTRA_LABELS). */}}
{{- define "llm-slo-sidecar.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "llm-slo-sidecar.name" $root }}{{ with index . 1 }}-{{ . | replace "_" "-" }}{{ end }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "llm-slo-sidecar.selector" $root | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  {{- range $key, $value := index . 2 }}
  {{ $key }}: {{ $value | toString | quote }}
  {{- end }}
{{- end -}}

{{/* Where the state folder is: none, shared or perReplica. */}}
{{- define "llm-slo-sidecar.storage" -}}
{{- $persistence := .Values.persistence -}}
{{- /* --reuse-values from a release that had no mode gives none, and its claim was shared. */ -}}
{{- $mode := $persistence.mode | default "shared" -}}
{{- if $persistence.existingClaim -}}
{{- if eq $mode "perReplica" -}}
{{- fail "persistence.existingClaim is one claim, so it cannot go with mode perReplica" -}}
{{- end -}}
shared
{{- else if not $persistence.enabled -}}
none
{{- else if eq $mode "auto" -}}
{{- ternary "perReplica" "shared" (gt (int .Values.replicas) 1) -}}
{{- else -}}
{{- $mode -}}
{{- end -}}
{{- end -}}

{{- define "llm-slo-sidecar.kind" -}}
{{- ternary "StatefulSet" "Deployment" (eq (include "llm-slo-sidecar.storage" .) "perReplica") -}}
{{- end -}}

{{- define "llm-slo-sidecar.claim" -}}
accessModes: [ReadWriteOnce]
{{- with .Values.persistence.storageClass }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests: {storage: {{ .Values.persistence.size }}}
{{- end -}}

{{/*
The release's running workload of the other kind, until the new one has all its pods ready.
Helm would otherwise delete it at once, and leave nothing to serve.
*/}}
{{- define "llm-slo-sidecar.outgoing" -}}
{{- $name := include "llm-slo-sidecar.name" . -}}
{{- $kind := include "llm-slo-sidecar.kind" . -}}
{{- $old := lookup "apps/v1" (ternary "StatefulSet" "Deployment" (eq $kind "Deployment")) .Release.Namespace $name -}}
{{- $ready := lookup "apps/v1" $kind .Release.Namespace $name | dig "status" "readyReplicas" 0 -}}
{{- $isOurs := eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $old) .Release.Name -}}
{{- if and $isOurs (lt (int $ready) (int .Values.replicas)) -}}
apiVersion: apps/v1
kind: {{ $old.kind }}
metadata:
  {{- include "llm-slo-sidecar.metadata" (list . "" dict) | nindent 2 }}
spec: {{ toJson $old.spec }}
{{- end -}}
{{- end -}}
