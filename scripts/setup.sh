#!/usr/bin/env bash
# Makes .venv with the pinned versions, unless it is up to date. Needs only Python 3.11 or later ($PYTHON).
# `scripts/setup.sh oracles` adds PyTorch and the peer libraries that some tests and benchmarks compare with.
set -euo pipefail
cd "$(dirname "$0")/.."

wanted=$(cat pyproject.toml constraints.txt | cksum)
if [[ ! -f .venv/installed || $(<.venv/installed) != "$wanted" ]]; then
    "${PYTHON:-python3}" -m venv .venv
    .venv/bin/python -m pip install --quiet --constraint constraints.txt uv
    .venv/bin/uv pip install --quiet --python .venv --constraint constraints.txt --editable '.[dev]'
    .venv/bin/uv pip install --quiet --python .venv --no-deps jax2onnx==0.20.0  # It would downgrade Orbax.
    echo "$wanted" > .venv/installed
fi

if [[ ${1:-} == oracles ]]; then
    .venv/bin/python -m pip install --quiet --constraint constraints.txt torch==2.13.0
    # Without their dependencies, which would bring a CUDA build of PyTorch and a second OpenCV.
    .venv/bin/python -m pip install --quiet --no-deps torchvision==0.28.0 timm==1.0.32 torchreid==0.2.5 \
        fastreid==1.4.0 yacs==0.1.8 pytorchcv==0.0.74 rtmlib==0.0.16
fi
