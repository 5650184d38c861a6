# One H100 for each replica.
model: Qwen/Qwen2.5-7B-Instruct
args: [--max-model-len=32768, --max-num-seqs=256]
resources:
  requests: {cpu: "8", memory: 64Gi, ephemeral-storage: 40Gi}
  limits: {nvidia.com/gpu: 1, memory: 64Gi}
sharedMemory: 8Gi
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
