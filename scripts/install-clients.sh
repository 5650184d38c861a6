#!/usr/bin/env bash
# Installs the clients that `make test-clients` runs, in a folder of their own. They borrow torch from .venv.
set -euo pipefail

folder=${CLIENTS:-.venv/clients}
PATH=$PATH:$PWD/.venv/bin

command -v uv >/dev/null ||
    .venv/bin/python -m pip install --disable-pip-version-check --quiet --no-deps --require-hashes -r requirements/uv.txt
uv venv --quiet --allow-existing --python .venv/bin/python "$folder"
uv pip install --quiet --python "$folder/bin/python" --excludes requirements/cpu-excludes.txt \
    -r tests/e2e/clients/requirements.txt
packages='import sysconfig; print(sysconfig.get_path("purelib"))'
.venv/bin/python -c "$packages" >"$("$folder/bin/python" -c "$packages")/borrowed.pth"

# Curator pins old versions of what the others need.
uv venv --quiet --allow-existing --python .venv/bin/python "$folder/curator"
uv pip install --quiet --python "$folder/curator/bin/python" bespokelabs-curator==0.1.31

cp tests/e2e/clients/package.json "$folder"
npm install --prefix "$folder" --silent --ignore-scripts --no-audit --no-fund
