{{/* Short enough for a CronJob's name and a pod's labels, with their endings. */}}
{{- define "herdbook.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-herdbook") (contains "herdbook" .Release.Name) | replace "." "-" -}}
{{- if not (regexMatch "^[a-z]" $name) }}{{ $name = print "herdbook-" $name }}{{ end -}}
{{- if gt (len $name) 45 }}{{ $name = printf "%s-herdbook-%s" (trunc 27 $name) (sha256sum $name | trunc 8) }}{{ end -}}
{{- $name -}}
{{- end }}

{{- define "herdbook.pods" -}}
{{- /* Never empty, which in a rule would mean every pod. */ -}}
{{- $pods := list -}}
{{- range until (max 1 .Values.replicas | int) }}{{ $pods = append $pods (printf "%s-%d" (include "herdbook.name" $) .) }}{{ end -}}
{{- toJson $pods -}}
{{- end }}

{{/* The namespaces to watch, as a JSON list. An empty list means all. */}}
{{- define "herdbook.namespaces" -}}
{{- if or .Values.namespaces .Values.allNamespaces (eq .Values.mode "record") -}}
{{- toJson (.Values.namespaces | default list) -}}
{{- else -}}
{{- prepend (.Values.trustedNamespaces | default list) .Release.Namespace | uniq | toJson -}}
{{- end -}}
{{- end }}

{{/* Not empty if the controller reports the pools of the namespaces that it does not watch. */}}
{{- define "herdbook.reportsUnmanagedPools" -}}
{{- if and (eq .Values.mode "run") (not .Values.allNamespaces) (dig "reportUnmanagedPools" true .Values.rbac) }}true{{ end -}}
{{- end }}

{{- define "herdbook.release" -}}
app.kubernetes.io/name: herdbook
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* --in-cluster finds the pod by its name and component. */}}
{{- define "herdbook.selector" -}}
{{ include "herdbook.release" . }}
app.kubernetes.io/component: controller
{{- end }}

{{- define "herdbook.labels" -}}
{{ include "herdbook.release" . }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The inside of `metadata`. Takes the root and the end of the name. */}}
{{- define "herdbook.metadata" -}}
{{- $ := first . -}}
name: {{ include "herdbook.name" $ }}{{ last . }}
namespace: {{ quote $.Release.Namespace }}
labels:
  {{- include "herdbook.labels" $ | nindent 2 }}
{{- end }}

{{/* What the controller's pod and the export's share. */}}
{{- define "herdbook.pod" -}}
enableServiceLinks: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key := list "nodeSelector" "tolerations" }}
{{- with get $.Values $key }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "herdbook.container" -}}
{{- with .Values.image -}}
image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* A Node need match only one term, so each of the user's terms must avoid the pools. */}}
{{- define "herdbook.affinity" -}}
{{- $affinity := deepCopy .Values.affinity -}}
{{- if .Values.avoidPools -}}
  {{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
  {{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" list $affinity | default (list dict) -}}
  {{- range $terms -}}
    {{- $avoid := dict "key" "herdbook.io/pool" "operator" "DoesNotExist" -}}
    {{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $avoid) -}}
  {{- end -}}
  {{- $affinity = mergeOverwrite $affinity (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms))) -}}
{{- end -}}
{{- if and (gt (int .Values.replicas) 1) (not (hasKey $affinity "podAntiAffinity")) -}}
  {{- $replicas := dict "matchLabels" (include "herdbook.selector" . | fromYaml) -}}
  {{- $apart := list (dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $replicas) -}}
  {{- $_ := set $affinity "podAntiAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" $apart) -}}
{{- end -}}
{{- toYaml $affinity -}}
{{- end }}
