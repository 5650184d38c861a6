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

{{/* The router has a name of its own, so that nothing which selects the replicas selects it too. */}}
{{- define "strictserve.routerSelector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}-router
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "strictserve.routerMetadata" -}}
name: {{ include "strictserve.name" . }}-router
labels:
  {{- include "strictserve.routerSelector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The Service that clients should use. */}}
{{- define "strictserve.entrance" -}}
{{ include "strictserve.name" . }}-{{ .Values.router.enabled | ternary "router" "api" }}
{{- end }}

{{- define "strictserve.requireKey" -}}
{{- if not (or .Values.apiKey.existingSecret .Values.apiKey.value) }}
{{- fail "An ingress or a gateway would open the model to everyone. Set apiKey.existingSecret or apiKey.value." }}
{{- end }}
{{- end }}
