{{- if gt (int .Values.nodesPerReplica) 1 }}
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  {{- include "strictserve.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  # The leader is not ready until its workers have joined, so they cannot wait for that.
  startupPolicy: LeaderCreated
  rolloutStrategy:
    type: RollingUpdate
    rollingUpdateConfiguration: {{ toJson .Values.rollout }}
  leaderWorkerTemplate:
    size: {{ .Values.nodesPerReplica }}
    restartPolicy: RecreateGroupOnPodRestart
    leaderTemplate:
      {{- include "strictserve.pod" (dict "root" . "role" "server") | nindent 6 }}
    workerTemplate:
      {{- include "strictserve.pod" (dict "root" . "role" "workers") | nindent 6 }}
{{- end }}
