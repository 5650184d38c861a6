{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- $grouped := gt (int $.Values.nodesPerReplica) 1 }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "strictserve.metadata" $ | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: {{ $grouped | ternary "leaderworkerset.x-k8s.io/v1" "apps/v1" }}
    kind: {{ $grouped | ternary "LeaderWorkerSet" "Deployment" }}
    name: {{ include "strictserve.name" $ }}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    {{- range $metric, $target := dict "strictserve_queue_length" .queueLength "strictserve_requests_in_flight" .requestsInFlight }}
    - type: Pods
      pods:
        metric: {name: {{ $metric }}}
        target: {type: AverageValue, averageValue: {{ quote $target }}}
    {{- end }}
  # A replica takes minutes to start, so they come in small steps and go slowly.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 30
      policies:
        - {type: Pods, value: 2, periodSeconds: 120}
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
{{- end }}
{{- end }}
