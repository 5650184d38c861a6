{{/* A pod template. `role` is "server", or "workers" for the other nodes of a replica, which serve no HTTP. */}}
{{- define "strictserve.pod" -}}
{{- $values := .root.Values }}
{{- $name := include "strictserve.name" .root }}
{{- $serves := eq .role "server" }}
{{- $grace := kindIs "invalid" $values.graceSeconds | ternary ($values.requestTimeoutSeconds | default 900) $values.graceSeconds }}
{{- $drained := add $values.preStopSeconds $grace -}}
metadata:
  labels:
    {{- include "strictserve.labels" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .role }}
  annotations:
    {{- /* These are read at start only, so a change must roll the pods. */}}
    checksum/settings: {{ list $values.precompile $values.apiKey $values.hfToken $values.database | toJson | sha256sum | quote }}
    {{- with $values.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  terminationGracePeriodSeconds: {{ add $drained 30 }}
  serviceAccountName: {{ $values.serviceAccount.existing | default $name }}
  automountServiceAccountToken: false
  {{- /* A Service called vllm would set VLLM_PORT, which vLLM reads. */}}
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  imagePullSecrets: {{ toJson $values.image.pullSecrets }}
  nodeSelector: {{ toJson $values.nodeSelector }}
  tolerations: {{ toJson $values.tolerations }}
  affinity: {{ toJson $values.affinity }}
  {{- if $serves }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "strictserve.selector" .root | nindent 10 }}
  {{- end }}
  containers:
    - name: strictserve
      image: "{{ $values.image.repository }}:{{ $values.image.tag }}"
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args:
        - {{ $values.model | quote }}
        - --max-queue={{ int $values.maxQueue }}
        - --request-timeout={{ int $values.requestTimeoutSeconds }}
        - --grace-period={{ int $grace }}
        {{- if or $values.database.existingSecret $values.database.value }}
        - --store-max-gib={{ int $values.store.maxGib }}
        - --store-days={{ int $values.store.days }}
        {{- with $values.store.files }}
        - {{ printf "--store-files=%s" . | quote }}
        {{- end }}
        {{- else }}
        - --no-store
        {{- end }}
        {{- if $values.precompile }}
        - --precompile=/schemas
        {{- end }}
        {{- if $values.router.enabled }}
        - --behind-router
        {{- end }}
        {{- if gt (int $values.nodesPerReplica) 1 }}
        - --distributed-executor-backend=mp
        - --nnodes={{ int $values.nodesPerReplica }}
        - --node-rank=$(LWS_WORKER_INDEX)
        - --master-addr=$(LWS_LEADER_ADDRESS)
        {{- end }}
        {{- range concat $values.args $values.extraArgs }}
        - {{ quote . }}
        {{- end }}
      env:
        {{- /* vLLM's processes reach each other by it. */}}
        - name: VLLM_HOST_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        {{- range $variable, $secret := dict "STRICTSERVE_API_KEY" $values.apiKey "HF_TOKEN" $values.hfToken "STRICTSERVE_STORE" $values.database }}
        {{- if or $secret.existingSecret $secret.value }}
        - name: {{ $variable }}
          valueFrom:
            secretKeyRef:
              name: {{ $secret.existingSecret | default $name }}
              key: {{ $secret.key }}
        {{- end }}
        {{- end }}
        {{- with $values.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- if $serves }}
      ports:
        - {name: http, containerPort: 8000}
      startupProbe:
        httpGet: {path: /ready, port: http}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: {{ div (add $values.startupSeconds 4) 5 }}
      readinessProbe:
        httpGet: {path: /ready, port: http}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 2
      livenessProbe:
        httpGet: {path: /health, port: http}
        periodSeconds: 10
        timeoutSeconds: 10
        failureThreshold: 6
      {{- end }}
      lifecycle:
        preStop:
          exec:
            {{- /* Workers must outlast the requests that their server is finishing. */}}
            command: [sleep, {{ $serves | ternary (int $values.preStopSeconds) $drained | quote }}]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
        {{- with $values.extraCapabilities }}
          add: {{ toJson . }}
        runAsNonRoot: false
        runAsUser: 0
        {{- end }}
      resources: {{ toJson $values.resources }}
      volumeMounts:
        - {name: shared-memory, mountPath: /dev/shm}
        - {name: cache, mountPath: /cache}
        {{- if $values.precompile }}
        - {name: schemas, mountPath: /schemas, readOnly: true}
        {{- end }}
  volumes:
    - name: shared-memory
      emptyDir: {medium: Memory, sizeLimit: {{ $values.sharedMemory }}}
    - name: cache
      {{- if or $values.cache.existingClaim $values.cache.createClaim }}
      persistentVolumeClaim: {claimName: {{ $values.cache.existingClaim | default $name }}}
      {{- else }}
      emptyDir: {}
      {{- end }}
    {{- if $values.precompile }}
    - name: schemas
      configMap: {name: {{ $name }}}
    {{- end }}
{{- end }}
