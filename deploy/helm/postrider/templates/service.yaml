apiVersion: v1
kind: Service
metadata:
  name: {{ include "postrider.name" . }}
  {{- include "postrider.metadata" . | nindent 2 }}
spec:
  # The metrics and the status page matter most when the relay is not ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "postrider.selector" . | nindent 4 }}
  ports:
    - name: http
      port: 9464
      targetPort: http
