{{- /* Values that do not go together. */}}
{{- with .Values }}
{{- if and .postgres.secretName .retention }}{{ fail "retention does not go with postgres.secretName" }}{{ end }}
{{- if and .allNamespaces .namespaces }}{{ fail "allNamespaces does not go with namespaces" }}{{ end }}
{{- if gt (int .replicas) 1 }}
  {{- if not .postgres.secretName }}{{ fail "several replicas need postgres.secretName" }}{{ end }}
  {{- if .journal.volume.persistentVolumeClaim }}{{ fail "several replicas cannot share the claim in journal.volume" }}{{ end }}
{{- end }}
{{- if eq .mode "record" }}
  {{- if .autoscaler.enabled }}{{ fail "autoscaler.enabled needs mode=run" }}{{ end }}
  {{- if .postgres.secretName }}{{ fail "postgres.secretName needs mode=run" }}{{ end }}
  {{- if gt (len .namespaces) 1 }}{{ fail "with mode=record, namespaces has at most one name" }}{{ end }}
{{- else if or .record.nodeKubeconfigSecret .record.poolLabels .record.grace }}
  {{- fail "the values under record need mode=record" }}
{{- end }}
{{- end }}
