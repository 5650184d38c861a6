# Two nodes of eight H100s for each replica. Needs the LeaderWorkerSet controller.
# Tensor parallelism across nodes wants InfiniBand or RoCE: add your cluster's RDMA resource to the limits.
# With --tensor-parallel-size=8 --pipeline-parallel-size=2 a slower network will do, but jump-forward is off.
model: meta-llama/Llama-3.1-405B-Instruct
args: [--tensor-parallel-size=16, --max-model-len=32768, --max-num-seqs=256]
nodesPerReplica: 2
# RDMA pins memory.
extraCapabilities: [IPC_LOCK]
startupSeconds: 7200
cache:
  createClaim: true
  size: 1200Gi
resources:
  requests: {cpu: "48", memory: 1024Gi}
  limits: {nvidia.com/gpu: 8, memory: 1024Gi}
sharedMemory: 32Gi
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
