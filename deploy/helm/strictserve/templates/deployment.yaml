{{- if eq (int .Values.nodesPerReplica) 1 }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "strictserve.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ add .Values.startupSeconds 600 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {{ toJson .Values.rollout }}
  selector:
    matchLabels:
      {{- include "strictserve.selector" . | nindent 6 }}
  template:
    {{- include "strictserve.pod" (dict "root" . "role" "server") | nindent 4 }}
{{- end }}
