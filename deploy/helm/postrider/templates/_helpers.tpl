{{- define "postrider.name" -}}
{{- $name := ternary .Release.Name (printf "%s-postrider" .Release.Name) (contains "postrider" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "postrider.selector" -}}
app.kubernetes.io/name: postrider
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "postrider.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "postrider.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
