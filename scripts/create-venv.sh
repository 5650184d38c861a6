#!/usr/bin/env bash
# Creates .venv with $PYTHON, or else with the first Python on the PATH that vLLM supports.
set -euo pipefail

candidates=(python3 python3.14 python3.13 python3.12 python3.11)
if [[ -n ${PYTHON:-} ]]; then
    candidates=("$PYTHON")
fi

for python in "${candidates[@]}"; do
    if "$python" -c 'import ensurepip, sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14))' 2>/dev/null; then
        echo "Creating .venv with $("$python" --version)"
        exec "$python" -m venv --clear .venv
    fi
done

echo "strictserve needs Python 3.11 to 3.14 with its venv module (on Debian and Ubuntu: apt install python3-venv)." >&2
echo "Tried: ${candidates[*]}. Install one, or name it: make install PYTHON=/path/to/python" >&2
exit 1
