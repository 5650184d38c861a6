{{- with .Values.precompile }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "strictserve.metadata" $ | nindent 2 }}
data:
  {{- range $name, $text := . }}
  {{ $name }}.json: {{ toJson $text }}
  {{- end }}
{{- end }}
