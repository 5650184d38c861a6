#!/usr/bin/env bash
# Rewrites the lock files, keeping every pin that still fits. Arguments go to uv, as in --upgrade.
set -euo pipefail

.venv/bin/python -m pip install --disable-pip-version-check --quiet --no-deps --require-hashes -r requirements/uv.txt

cd requirements
compile=(../.venv/bin/uv pip compile --quiet --python ../.venv/bin/python --universal --python-version 3.11
    --generate-hashes --no-annotate --custom-compile-command "make lock" "$@")
project=(../pyproject.toml --group ../pyproject.toml:dev --group build)

"${compile[@]}" "${project[@]}" --extra cpu --group cpu --excludes cpu-excludes.txt --output-file cpu.txt
"${compile[@]}" "${project[@]}" --extra cuda --output-file cuda.txt
"${compile[@]}" --group uv --output-file uv.txt
