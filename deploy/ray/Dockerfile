# docker build --target cuda -t strictserve:cuda .
# docker build -t strictserve:ray deploy/ray

FROM strictserve:cuda
USER root
# KubeRay probes its pods with wget, and submits a job through the dashboard, which is in ray[default].
RUN apt-get update \
    && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && uv pip install --system --no-cache --compile-bytecode "ray[data,default]==2.61.0"
USER 10001:10001
ENTRYPOINT []
