# Four cores for each replica. The server sizes its threads and KV cache from the limits.
image:
  tag: cpu
args: [--max-model-len=4096, --max-num-seqs=16]
maxQueue: 32
resources:
  requests: {cpu: "4", memory: 10Gi, ephemeral-storage: 4Gi}
  limits: {cpu: "4", memory: 10Gi}
autoscaling:
  queueLength: 2
  requestsInFlight: 8
