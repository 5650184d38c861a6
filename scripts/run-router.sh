#!/usr/bin/env bash
# Starts vllm-router with the settings that suit strictserve. The arguments say where it listens and what its replicas are.
set -euo pipefail

flags=(
    # A request follows earlier ones with the same start. The default gap in load, 64, would leave small replicas idle.
    --policy cache_aware --balance-abs-threshold 4
    # A replica fails /ready while it drains, and the router must see that within the replica's --drain-delay.
    --health-check-endpoint /ready --health-check-interval-secs 1
    --health-failure-threshold 1 --health-success-threshold 1
    --worker-startup-check-interval 1 --worker-startup-timeout-secs 3600
    # HAProxy does the retrying, and a 429 should reach the caller at once.
    --disable-retries --disable-circuit-breaker
    # The replicas have a time limit of their own, with a clearer error.
    --request-timeout-secs 86400
    --log-level warning
)
exec vllm-router "${flags[@]}" "$@"
