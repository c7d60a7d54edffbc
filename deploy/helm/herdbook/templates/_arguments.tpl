{{- define "herdbook.arguments" -}}
- {{ .Values.mode }}
- --journal=/var/lib/herdbook/journal
- --listen=127.0.0.1:8470
- --listen=0.0.0.0:8471
{{- with .Values }}
{{- $flags := dict
  "log-format" .log.format
  "log-level" .log.level
  "retention" .retention
  "namespace" (include "herdbook.namespaces" $ | fromJsonArray | join ",")
  "azure-arm-endpoint" .azure.armEndpoint
  "azure-login-endpoint" .azure.loginEndpoint
  "azure-managed-client-id" .azure.managedClientId
  "azure-poll-interval" .azure.pollInterval
}}
{{- $modes := dict
  "run" (dict "installation" .installation "trusted-namespace" (join "," .trustedNamespaces) "lease" .lease)
  "record" (dict "pool-label" (join "," .record.poolLabels) "grace" .record.grace)
}}
{{- range $flag, $value := merge $flags (get $modes .mode) }}
{{- if $value }}
- {{ printf "--%s=%s" $flag $value | quote }}
{{- end }}
{{- end }}
{{- if include "herdbook.reportsUnmanagedPools" $ }}
- --report-unmanaged-pools
{{- end }}
{{- if .azure.caConfigMap }}
- --azure-ca-file=/etc/herdbook/azure/ca.crt
{{- end }}
{{- if .record.nodeKubeconfigSecret }}
- --node-kubeconfig=/etc/herdbook/nodes/value
{{- end }}
{{- if .tls.enabled }}
- --tls-listen=0.0.0.0:8443
- --tls=/etc/herdbook/tls
{{- end }}
{{- if .autoscaler.enabled }}
- --autoscaler-listen=0.0.0.0:8086
- --autoscaler-tls=/etc/herdbook/autoscaler
{{- range .autoscaler.clients }}
- {{ print "--autoscaler-client=" . | quote }}
{{- end }}
{{- end }}
{{- range .extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
{{- end }}
