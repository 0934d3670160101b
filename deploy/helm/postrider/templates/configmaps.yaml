apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "postrider.name" . }}
  {{- include "postrider.metadata" . | nindent 2 }}
data:
  postrider.toml: {{ .Values.config | toJson }}
{{- if not .Values.schemas.configMap }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "postrider.name" . }}-schemas
  {{- include "postrider.metadata" . | nindent 2 }}
data: {{ .Values.schemas.files | toJson }}
{{- else if .Values.schemas.files }}
{{- fail "schemas.files and schemas.configMap are both set; remove one of the two" }}
{{- end }}
