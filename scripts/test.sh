#!/usr/bin/env bash
# Sets up if need be, then runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh
JAX_PLATFORMS=cpu exec .venv/bin/python -m pytest --numprocesses 2 --dist worksteal "$@"
