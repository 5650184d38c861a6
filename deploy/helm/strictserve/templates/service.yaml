apiVersion: v1
kind: Service
metadata:
  # A LeaderWorkerSet takes the plain name for a headless Service of its own.
  name: {{ include "strictserve.name" . }}-api
  labels:
    {{- include "strictserve.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "strictserve.selector" . | nindent 4 }}
    app.kubernetes.io/component: server
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
