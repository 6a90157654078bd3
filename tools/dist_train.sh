#!/usr/bin/env bash
# tools/train.py in N processes: dist_train.sh N [CONFIG] [options]. N may also follow the files.
venv="$(dirname "$0")/../.venv/bin/python"
[ -z "$VIRTUAL_ENV" ] && [ -x "$venv" ] && PYTHON="${PYTHON:-$venv}"
exec "${PYTHON:-python}" -m image_mask.cli.launch train "$@"
