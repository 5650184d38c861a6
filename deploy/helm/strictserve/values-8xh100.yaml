# Eight H100s of one node for each replica, with tensor parallelism.
model: Qwen/Qwen2.5-72B-Instruct
args: [--tensor-parallel-size=8, --max-model-len=32768, --max-num-seqs=256]
startupSeconds: 3600
resources:
  # The model is 145 GB. With a cache claim, 20Gi of storage is enough.
  requests: {cpu: "48", memory: 512Gi, ephemeral-storage: 200Gi}
  limits: {nvidia.com/gpu: 8, memory: 512Gi}
sharedMemory: 32Gi
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
