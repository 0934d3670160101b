apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "postrider.name" . }}
  {{- include "postrider.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
