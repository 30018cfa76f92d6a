#!/usr/bin/env bash
# Makes .venv with the pinned versions, unless it is up to date. Needs only Python 3.11 or later ($PYTHON).
# `scripts/setup.sh oracles` adds PyTorch and timm, which some tests and benchmarks compare with.
set -euo pipefail
cd "$(dirname "$0")/.."

wanted=$(cat pyproject.toml constraints.txt | cksum)
if [[ ! -f .venv/installed || $(<.venv/installed) != "$wanted" ]]; then
    "${PYTHON:-python3}" -m venv .venv
    .venv/bin/python -m pip install --quiet --constraint constraints.txt uv
    .venv/bin/uv pip install --quiet --python .venv --constraint constraints.txt --editable '.[dev]'
    echo "$wanted" > .venv/installed
fi

if [[ ${1:-} == oracles ]]; then
    .venv/bin/python -m pip install --quiet --constraint constraints.txt torch==2.13.0
    .venv/bin/python -m pip install --quiet --no-deps torchvision==0.28.0 timm==1.0.32
fi
