{{- define "strictserve.name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{- define "strictserve.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "strictserve.labels" -}}
{{ include "strictserve.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "strictserve.metadata" -}}
name: {{ include "strictserve.name" . }}
labels:
  {{- include "strictserve.labels" . | nindent 2 }}
{{- end }}
