{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "postrider.name" . }}
  {{- include "postrider.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- $runbook := printf "%s#" .Values.prometheusRule.runbookUrl }}
  {{- .Files.Get "alerts.yml" | replace "docs/runbook.md#" $runbook | nindent 2 }}
{{- end }}
