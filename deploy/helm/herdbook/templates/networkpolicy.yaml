{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $rules := list }}
{{- /* An empty `from` would allow every source, so a port with no sources gets no rule. */}}
{{- with .metricsFrom }}{{ $rules = append $rules (dict "from" . "ports" (list (dict "port" "metrics"))) }}{{ end }}
{{- range $port, $listener := dict "https" $.Values.tls "autoscaler" $.Values.autoscaler }}
{{- if $listener.enabled }}{{ $rules = append $rules (dict "ports" (list (dict "port" $port))) }}{{ end }}
{{- end -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "herdbook.metadata" (list $ "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "herdbook.selector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- concat $rules (.extraIngress | default list) | default list | toYaml | nindent 4 }}
{{- end }}
{{- end }}
