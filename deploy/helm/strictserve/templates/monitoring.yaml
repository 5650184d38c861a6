{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "strictserve.metadata" . | nindent 2 }}
    {{- with $monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The alerts and the dashboard look for job="strictserve".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "strictserve.selector" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ $monitoring.interval }}}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "strictserve.metadata" . | nindent 2 }}
    {{- with $monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- $own := printf "job=\"strictserve\", namespace=%q, service=\"%s-api\"" .Release.Namespace (include "strictserve.name" .) }}
  {{- .Files.Get "files/alerts.yaml" | replace "job=\"strictserve\"" $own | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "strictserve.name" . }}-dashboard
  labels:
    {{- include "strictserve.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  strictserve.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
