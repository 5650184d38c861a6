# Two CPU replicas with PostgreSQL, behind HAProxy and vllm-router:
# STRICTSERVE_API_KEY=... docker compose up --build --wait
name: strictserve

x-replica: &replica
  build:
    context: ../..
    target: cpu
  command:
    - ${MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct}
    - --max-model-len=4096
    - --max-num-seqs=16
    - --max-queue=32
    - --behind-router
    # Longer than HAProxy and the router take to see that /ready fails.
    - --drain-delay=4
    - --grace-period=120
  environment:
    STRICTSERVE_API_KEY: ${STRICTSERVE_API_KEY:?Set STRICTSERVE_API_KEY to the key that clients must send}
    STRICTSERVE_STORE: postgresql://strictserve@/strictserve?host=/run/postgresql
    HF_TOKEN:
  depends_on:
    database:
      condition: service_healthy
  cpus: ${CPUS:-2}
  mem_limit: 8g
  shm_size: 2g
  init: true
  restart: unless-stopped
  stop_grace_period: 150s
  volumes:
    - cache:/cache
    - database-socket:/run/postgresql
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/ready')"]
    interval: 10s
    timeout: 5s
    start_period: 20m

services:
  replica-a: *replica
  replica-b: *replica
  # It has no network. Only the replicas reach it, through its socket, so it needs no password.
  database:
    image: postgres:17-alpine
    network_mode: none
    restart: unless-stopped
    environment:
      POSTGRES_USER: strictserve
      POSTGRES_HOST_AUTH_METHOD: trust
    volumes:
      - database:/var/lib/postgresql/data
      - database-socket:/var/run/postgresql
    healthcheck:
      # The image's first start runs a temporary server on the socket alone, which this check does not see.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=strictserve]
      interval: 5s
      start_period: 1m
  # Its administrative routes take no key, so it has no published port.
  router:
    build:
      context: ../..
      target: router
    command: [--host=0.0.0.0, --port=8000, --worker-urls, "http://replica-a:8000", "http://replica-b:8000"]
    init: true
    restart: unless-stopped
  balancer:
    image: haproxy:3.2-alpine
    restart: unless-stopped
    ports:
      - ${LISTEN:-127.0.0.1:8000}:8000
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro

volumes:
  cache:
  database:
  database-socket:
