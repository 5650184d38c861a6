{{- with .Values.ingress }}
{{- if .enabled }}
{{- include "strictserve.requireKey" $ }}
{{- $timeout := add (int $.Values.requestTimeoutSeconds | default 86400) 10 | toString }}
{{- /* The largest body that the server takes is a batch's file of 200 MB. */}}
{{- $streaming := dict
  "nginx.ingress.kubernetes.io/proxy-buffering" "off"
  "nginx.ingress.kubernetes.io/proxy-body-size" "210m"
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
                name: {{ include "strictserve.entrance" $ }}
                port: {name: http}
          {{- end }}
{{- end }}
{{- end }}
