groups:
  - name: strictserve
    rules:
      - alert: StrictserveDown
        expr: absent(up{job="strictserve"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica answers.
      - alert: StrictserveEngineStalled
        expr: |
          strictserve_queue_length{job="strictserve"} > 0
          and rate(strictserve_forward_passes_total{job="strictserve"}[2m]) == 0
          or sum without (engine, model_name) (vllm:num_requests_running{job="strictserve"}) > 0
          and rate(strictserve_forward_passes_total{job="strictserve"}[2m]) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has work but runs no forward pass. Restart it."
      - alert: StrictserveLastCheckFailed
        expr: increase(strictserve_last_check_failures_total{job="strictserve"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The validator stopped a finished answer. The log has its request id, and it is worth a bug report.
      - alert: StrictserveRequestsFailing
        expr: |
          sum(rate(strictserve_failures_total{job="strictserve"}[5m]))
          / sum(rate(strictserve_requests_total{job="strictserve"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests end with a server error."
      - alert: StrictserveOverloaded
        expr: |
          sum(rate(strictserve_refusals_total{job="strictserve", cause="queue_full"}[5m]))
          / sum(rate(strictserve_requests_total{job="strictserve"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a 429. Add replicas."
      - alert: StrictserveWorkersDying
        expr: increase(strictserve_worker_deaths_total{job="strictserve"}[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: Compile or validation workers keep dying. Look for kills by the memory limit.
      - alert: StrictserveCompilesSlow
        expr: |
          histogram_quantile(0.9, sum by (le) (rate(strictserve_compile_seconds_bucket{job="strictserve"}[10m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A tenth of new constraints take over 2.5 s to compile. Precompile or simplify them.
      - alert: StrictserveWaitingForMasks
        expr: rate(strictserve_mask_wait_seconds_total{job="strictserve"}[5m]) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} waits for masks over a fifth of the time. Give it more CPU."
