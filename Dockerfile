# docker build --target cuda -t strictserve:cuda .
# docker build --target cpu -t strictserve:cpu .
# docker build --target router -t strictserve:router .

FROM debian:bookworm-slim AS router
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*
RUN python3 -m venv /opt/router && /opt/router/bin/pip install --no-cache-dir vllm-router==0.1.17
COPY scripts/run-router.sh /opt/router/bin/
ENV PATH=/opt/router/bin:$PATH
USER 10001:10001
ENTRYPOINT ["run-router.sh"]

FROM debian:bookworm-slim AS cpu
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgomp1 libnuma1 python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/strictserve
COPY . .
RUN scripts/create-venv.sh && PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1 scripts/install.sh cpu
RUN scripts/add-image-user.sh
ENV PATH=/opt/strictserve/.venv/bin:$PATH HOME=/home/strictserve HF_HOME=/cache/huggingface VLLM_CACHE_ROOT=/cache/vllm
USER 10001:10001
WORKDIR /home/strictserve
EXPOSE 8000
ENTRYPOINT ["strictserve", "serve", "--host", "0.0.0.0"]

FROM vllm/vllm-openai:v0.32.0 AS cuda
# With no extra, so that the image keeps its own vLLM and torch, and gets only the packages that it lacks.
RUN --mount=type=bind,target=/src uv pip install --system --no-cache --compile-bytecode /src && /src/scripts/add-image-user.sh
ENV HOME=/home/strictserve HF_HOME=/cache/huggingface VLLM_CACHE_ROOT=/cache/vllm
USER 10001:10001
WORKDIR /home/strictserve
EXPOSE 8000
ENTRYPOINT ["strictserve", "serve", "--host", "0.0.0.0"]
