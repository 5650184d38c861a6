#!/usr/bin/env bash
# Installs the programs that the tests of deploy/ and of the playground run. It needs root on Debian, and micromamba.
# Afterwards, add .venv/tools/bin to the PATH.
set -euo pipefail

if [[ $(command -v chromium curl haproxy prometheus promtool | wc -l) != 5 ]]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        chromium curl fonts-dejavu-core fonts-inter fonts-jetbrains-mono haproxy prometheus >/dev/null
fi
if [[ ! -x .venv/tools/bin/helm ]]; then
    micromamba create --yes --quiet --prefix "$PWD/.venv/tools" --channel conda-forge \
        docker-compose etcd kubernetes-client kubernetes-helm kubernetes-server
fi
