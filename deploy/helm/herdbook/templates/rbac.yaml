apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "herdbook.metadata" (list $ "") | nindent 2 }}
  {{- with .Values.azure.workloadIdentity }}
  {{- if .clientId }}
  annotations:
    azure.workload.identity/client-id: {{ quote .clientId }}
    {{- with .tenantId }}
    azure.workload.identity/tenant-id: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- end }}

{{- /* The namespaces in which each purpose is granted, with "" for the whole cluster. */}}
{{- $everywhere := list "" }}
{{- $watched := include "herdbook.namespaces" . | fromJsonArray }}
{{- $grants := dict "identity" $everywhere "pools" ($watched | default $everywhere) }}
{{- if dig "nodes" true .Values.rbac }}
{{- $_ := set $grants "nodes" $everywhere }}
{{- end }}
{{- if include "herdbook.reportsUnmanagedPools" . }}
{{- $_ := set $grants "unmanaged-pools" $everywhere }}
{{- end }}
{{- /* Started by hand, herdbook looks for its Lease in the kubeconfig's namespace, which may be any. */}}
{{- $_ := set $grants "lease" (ternary $everywhere (list .Release.Namespace) (empty $watched)) }}
{{- if .Values.rbac.kubevirt }}
{{- $_ := set $grants "kubevirt" (ternary $everywhere (concat $watched .Values.rbac.vmNamespaces | uniq) (empty $watched)) }}
{{- end }}
{{- range .Values.trustedNamespaces | default (list .Release.Namespace) }}
{{- if and $.Values.rbac.kubeadmToken (or (empty $watched) (has . $watched)) }}
{{- $_ := set $grants "tokens" (list "kube-system") }}
{{- end }}
{{- end }}
{{- if eq .Values.mode "record" }}
{{- $grants = dict "record-cluster" $everywhere "record" ($watched | default $everywhere) }}
{{- end }}
{{- if .Values.tls.enabled }}
{{- $_ := set $grants "callers" $everywhere }}
{{- end }}

{{- range $purpose, $namespaces := $grants }}
{{- range $namespaces }}
{{- include "herdbook.grant" (list $ $purpose . "") }}
{{- end }}
{{- end }}
