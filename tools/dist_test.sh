#!/usr/bin/env bash
# tools/test.py in N processes: dist_test.sh N [CONFIG [CHECKPOINT]] [options]. N may also follow the files.
venv="$(dirname "$0")/../.venv/bin/python"
[ -z "$VIRTUAL_ENV" ] && [ -x "$venv" ] && PYTHON="${PYTHON:-$venv}"
exec "${PYTHON:-python}" -m image_mask.cli.launch test "$@"
