#!/usr/bin/env bash
# Installs the programs that tests/deploy runs. It needs root on Debian or Ubuntu, and micromamba.
# Afterwards, add .venv/tools/bin to the PATH.
set -euo pipefail

if ! command -v haproxy prometheus promtool | wc -l | grep -qx 3; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends haproxy prometheus >/dev/null
fi
if [[ ! -x .venv/tools/bin/helm ]]; then
    micromamba create --yes --quiet --prefix "$PWD/.venv/tools" --channel conda-forge \
        docker-compose etcd kubernetes-client kubernetes-helm kubernetes-server
fi
