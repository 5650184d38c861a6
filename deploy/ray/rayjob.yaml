# Extracts from a folder of Parquet on eight GPUs, and removes the cluster afterwards. It needs KubeRay's operator.
# Set the image, the two folders and the schema, and then: kubectl apply -f deploy/ray/rayjob.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: strictserve-extract
data:
  run.sh: |
    strictserve extract s3://my-bucket/notes --output s3://my-bucket/pets --schema /task/schema.json --max-tokens 256 \
      --ray --model Qwen/Qwen3-8B --actors 8 --gpus-per-actor 1 --max-model-len 4096
    # Status 1 says that the job is done and some rows have an error. A second try would change nothing then.
    [ $? -le 1 ]
  schema.json: |
    {"type": "object", "required": ["name", "age"],
     "properties": {"name": {"type": ["string", "null"], "x-verbatim": true}, "age": {"type": ["integer", "null"]}}}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: strictserve-extract
spec:
  entrypoint: bash /task/run.sh
  # If the head is lost, a new cluster goes on from the checkpoints.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          securityContext: &user
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          # A Service called vllm would set VLLM_PORT, which vLLM reads.
          enableServiceLinks: false
          containers:
            - name: head
              image: &image strictserve:ray
              env: &variables
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - name: VLLM_HOST_IP
                  valueFrom:
                    fieldRef: {fieldPath: status.podIP}
              # For HF_TOKEN and the object store's keys, such as AWS_ACCESS_KEY_ID.
              envFrom: &secrets
                - secretRef: {name: strictserve-extract, optional: true}
              securityContext: &unprivileged
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              resources:
                requests: {cpu: "2", memory: 16Gi}
                limits: {memory: 16Gi}
              volumeMounts:
                - {name: task, mountPath: /task, readOnly: true}
          volumes:
            - name: task
              configMap: {name: strictserve-extract}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 8
        minReplicas: 8
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            enableServiceLinks: false
            containers:
              - name: worker
                image: *image
                env: *variables
                envFrom: *secrets
                securityContext: *unprivileged
                resources:
                  requests: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
                volumeMounts:
                  - {name: cache, mountPath: /cache}
            volumes:
              - name: cache
                emptyDir: {}
