{{- $data := dict }}
{{- range list .Values.apiKey .Values.hfToken .Values.database }}
{{- if and .value (not .existingSecret) }}
{{- $_ := set $data .key (b64enc .value) }}
{{- end }}
{{- end }}
{{- if $data }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "strictserve.metadata" . | nindent 2 }}
data: {{ toJson $data }}
{{- end }}
