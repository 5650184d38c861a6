#!/usr/bin/env bash
# Installs the programs that the tests of deploy/, the playground and the store run. It needs root on Debian, and
# micromamba. Afterwards, add .venv/tools/bin to the PATH.
set -euo pipefail

if [[ $(command -v chromium curl haproxy prometheus promtool | wc -l) != 5 ]] ||
    ! compgen -G '/usr/lib/postgresql/*/bin/pg_ctl' >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        chromium curl fonts-dejavu-core fonts-inter fonts-jetbrains-mono haproxy postgresql prometheus >/dev/null
fi
if [[ ! -x .venv/tools/bin/helm || ! -x .venv/tools/bin/rclone ]]; then
    micromamba create --yes --quiet --prefix "$PWD/.venv/tools" --channel conda-forge \
        docker-compose etcd kubernetes-client kubernetes-helm kubernetes-server rclone
fi
