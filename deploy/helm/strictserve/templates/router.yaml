{{- with .Values.router }}
{{- if .enabled }}
{{- $name := printf "%s-router" (include "strictserve.name" $) }}
{{- $config := $.Files.Get "files/haproxy.cfg" }}
{{- $timeout := int $.Values.requestTimeoutSeconds | default 86400 }}
{{- $security := dict "allowPrivilegeEscalation" false "capabilities" (dict "drop" (list "ALL")) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "strictserve.routerMetadata" $ | nindent 2 }}
---
# The router finds the replicas by watching their pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "strictserve.routerMetadata" $ | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "strictserve.routerMetadata" $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "strictserve.routerMetadata" $ | nindent 2 }}
data:
  haproxy.cfg: {{ toJson $config }}
---
# HAProxy finds the replicas by this name, which resolves to the address of each.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "strictserve.name" $ }}-replicas
  labels:
    {{- include "strictserve.routerSelector" $ | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "strictserve.selector" $ | nindent 4 }}
    app.kubernetes.io/component: server
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "strictserve.routerMetadata" $ | nindent 2 }}
spec:
  type: {{ $.Values.service.type }}
  selector:
    {{- include "strictserve.routerSelector" $ | nindent 4 }}
  ports:
    - {name: http, port: {{ $.Values.service.port }}, targetPort: http}
{{- if $.Values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "strictserve.routerMetadata" $ | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "strictserve.routerSelector" $ | nindent 6 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "strictserve.routerMetadata" $ | nindent 2 }}
spec:
  replicas: {{ .replicas }}
  selector:
    matchLabels:
      {{- include "strictserve.routerSelector" $ | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "strictserve.routerSelector" $ | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum $config | quote }}
    spec:
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: {{ add $.Values.preStopSeconds $timeout 30 }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      # As a sidecar, the router is stopped only after HAProxy has finished its requests.
      initContainers:
        - name: router
          restartPolicy: Always
          image: "{{ $.Values.image.repository }}:{{ .tag }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            # The router's administrative routes take no key, so only HAProxy may reach it.
            - --host=127.0.0.1
            - --port=8001
            - --service-discovery
            - --service-discovery-namespace={{ $.Release.Namespace }}
            - --service-discovery-port=8000
            - --selector
            - app.kubernetes.io/name={{ $.Chart.Name }}
            - app.kubernetes.io/instance={{ $.Release.Name }}
            - app.kubernetes.io/component=server
            {{- range .extraArgs }}
            - {{ quote . }}
            {{- end }}
          securityContext: {{ toJson $security }}
          resources: {{ toJson .resources }}
      containers:
        - name: haproxy
          image: {{ .haproxyImage | quote }}
          env:
            - {name: ROUTER, value: "127.0.0.1:8001"}
            - {name: REPLICAS, value: "{{ include "strictserve.name" $ }}-replicas.{{ $.Release.Namespace }}.svc.{{ .clusterDomain }}:8000"}
            - {name: TIMEOUT, value: "{{ add $timeout 10 }}s"}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec:
                command: [sleep, {{ int $.Values.preStopSeconds | quote }}]
          securityContext: {{ toJson $security }}
          resources: {{ toJson .resources }}
          volumeMounts:
            - {name: config, mountPath: /usr/local/etc/haproxy, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
{{- end }}
{{- end }}
