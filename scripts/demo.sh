#!/usr/bin/env bash
# Sets up if need be, then trains the demo into runs/demo. Arguments go to `reid train`.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh
exec .venv/bin/reid train demo --workdir runs/demo "$@"
