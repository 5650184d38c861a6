{{- with .Values.gateway }}
{{- if .enabled }}
{{- include "strictserve.requireKey" $ }}
{{- $timeout := int $.Values.requestTimeoutSeconds }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "strictserve.metadata" $ | nindent 2 }}
spec:
  parentRefs: {{ .parentRefs | default nil | required "Set gateway.parentRefs to the Gateway that should serve this route." | toJson }}
  hostnames: {{ toJson .hostnames }}
  rules:
    - matches:
        {{- range .paths }}
        - path: {type: PathPrefix, value: {{ quote . }}}
        {{- end }}
      backendRefs:
        - {name: {{ include "strictserve.entrance" $ }}, port: {{ $.Values.service.port }}}
      # Some gateways cut a request off after 15 s by default. Zero means no limit, here as for the server.
      timeouts:
        request: {{ eq $timeout 0 | ternary 0 (add $timeout 10) }}s
{{- end }}
{{- end }}
