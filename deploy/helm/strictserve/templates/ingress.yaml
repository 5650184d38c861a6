{{- with .Values.ingress }}
{{- if .enabled }}
{{- if not (or $.Values.apiKey.existingSecret $.Values.apiKey.value) }}
{{- fail "The ingress would open the model to everyone. Set apiKey.existingSecret or apiKey.value." }}
{{- end }}
{{- $timeout := add (int $.Values.requestTimeoutSeconds | default 86400) 10 | toString }}
{{- $streaming := dict
  "nginx.ingress.kubernetes.io/proxy-buffering" "off"
  "nginx.ingress.kubernetes.io/proxy-body-size" "9m"
  "nginx.ingress.kubernetes.io/proxy-read-timeout" $timeout
  "nginx.ingress.kubernetes.io/proxy-send-timeout" $timeout
}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "strictserve.metadata" $ | nindent 2 }}
  annotations:
    {{- merge dict .annotations $streaming | toYaml | nindent 4 }}
spec:
  ingressClassName: {{ .className }}
  {{- if .tlsSecret }}
  tls:
    - hosts: [{{ quote .host }}]
      secretName: {{ .tlsSecret }}
  {{- end }}
  rules:
    - host: {{ required "Set ingress.host." .host | quote }}
      http:
        paths:
          {{- range .paths }}
          - path: {{ . }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "strictserve.name" $ }}-api
                port: {name: http}
          {{- end }}
{{- end }}
{{- end }}
