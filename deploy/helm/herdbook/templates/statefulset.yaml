{{- $mounted := dict }}
{{- range $name := list "tls" "autoscaler" }}
{{- $listener := get $.Values $name }}
{{- if $listener.enabled }}
{{- $secret := required (printf "%s.enabled needs %s.secretName" $name $name) $listener.secretName }}
{{- $_ := set $mounted $name (dict "secret" (dict "secretName" $secret)) }}
{{- end }}
{{- end }}
{{- with .Values.record.nodeKubeconfigSecret }}
{{- $_ := set $mounted "nodes" (dict "secret" (dict "secretName" .)) }}
{{- end }}
{{- with .Values.postgres.caSecretName }}
{{- /* Such a Secret often has the authority's key too. */}}
{{- $_ := set $mounted "postgres" (dict "secret" (dict "secretName" . "items" (list (dict "key" "ca.crt" "path" "ca.crt")))) }}
{{- end }}
{{- with .Values.azure.caConfigMap }}
{{- $_ := set $mounted "azure" (dict "configMap" (dict "name" .)) }}
{{- end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "herdbook.metadata" (list $ "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "herdbook.name" . }}-pods
  # Under OrderedReady, a pod that never turns ready would block the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "herdbook.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "herdbook.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
        {{- if .Values.azure.workloadIdentity.clientId }}
        azure.workload.identity/use: "true"
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "herdbook.name" . }}
      {{- include "herdbook.pod" . | nindent 6 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      affinity:
        {{- include "herdbook.affinity" . | nindent 8 }}
      containers:
        - name: herdbook
          {{- include "herdbook.container" . | nindent 10 }}
          args:
            {{- include "herdbook.arguments" . | nindent 12 }}
          {{- if or (eq .Values.mode "run") .Values.extraEnv }}
          env:
            {{- if eq .Values.mode "run" }}
            # These repeat the arguments, for `herdbook doctor` in this pod.
            {{- range $name, $value := dict
              "NAMESPACES" (include "herdbook.namespaces" . | fromJsonArray | join ",")
              "TRUSTED_NAMESPACES" (join "," .Values.trustedNamespaces)
              "INSTALLATION" .Values.installation
              "LEASE" .Values.lease
            }}
            {{- if $value }}
            - {name: HERDBOOK_{{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- if .Values.postgres.secretName }}
            - name: HERDBOOK_POSTGRES
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.postgres.secretName }}, key: {{ quote .Values.postgres.key }}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 8471}
            {{- if .Values.tls.enabled }}
            - {name: https, containerPort: 8443}
            {{- end }}
            {{- if .Values.autoscaler.enabled }}
            - {name: autoscaler, containerPort: 8086}
            {{- end }}
          # It listens only once the journal is open, which after a crash can take a while.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: journal, mountPath: /var/lib/herdbook}
            {{- range $name, $_ := $mounted }}
            - {name: {{ $name }}, mountPath: /etc/herdbook/{{ $name }}, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      {{- $volumes := .Values.extraVolumes }}
      {{- range $name, $source := merge (dict "journal" .Values.journal.volume) $mounted }}
      {{- if $source }}
      {{- $volumes = append $volumes (set (deepCopy $source) "name" $name) }}
      {{- end }}
      {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- if not .Values.journal.volume }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: journal
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.journal.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.journal.size }}
  {{- end }}
