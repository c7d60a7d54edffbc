{{- if .Values.export.enabled }}
{{- if not .Values.export.volume }}{{ fail "export.enabled needs export.volume" }}{{ end -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "herdbook.metadata" (list $ "-export") | nindent 2 }}
spec:
  schedule: {{ quote .Values.export.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      # A run that hangs would hold back all later ones.
      activeDeadlineSeconds: 7200
      template:
        metadata:
          labels:
            {{- include "herdbook.release" . | nindent 12 }}
            app.kubernetes.io/component: export
        spec:
          serviceAccountName: {{ include "herdbook.name" . }}-export
          restartPolicy: Never
          {{- include "herdbook.pod" . | nindent 10 }}
          containers:
            - name: export
              {{- include "herdbook.container" . | nindent 14 }}
              # A new name each time: a journal that was lost must not overwrite its own backup.
              args:
                - journal
                - export
                - /export/$(JOB).hbj
                - --in-cluster={{ .Release.Namespace }}
                {{- with .Values.export.keep }}
                - --keep={{ int . }}
                {{- end }}
              env:
                - name: JOB
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.labels['batch.kubernetes.io/job-name']
              resources:
                {{- toYaml .Values.export.resources | nindent 16 }}
              volumeMounts:
                - {name: export, mountPath: /export}
          volumes:
            - name: export
              {{- toYaml .Values.export.volume | nindent 14 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "herdbook.metadata" (list $ "-export") | nindent 2 }}
{{- include "herdbook.grant" (list $ "reader" .Release.Namespace "-export") }}
{{- end }}
