{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "strictserve.metadata" $ | nindent 2 }}
spec:
  podSelector: &release
    matchLabels:
      app.kubernetes.io/instance: {{ $.Release.Name | quote }}
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [{{ $.Chart.Name }}, {{ $.Chart.Name }}-router]}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}]
      from: {{ toJson .from }}
    # vLLM's traffic between nodes has no key, and neither have its KV events, which hold the tokens of prompts.
    - from: [{podSelector: *release}]
{{- end }}
{{- end }}
