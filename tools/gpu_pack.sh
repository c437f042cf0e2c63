#!/usr/bin/env bash
# Gathers in .gpu/ what gpu_check.sh needs on a machine without a network: a dataset, and the wheels that
# an image with Python 3.12, PyTorch, OpenCV and the usual scientific packages lacks.
# Usage: tools/gpu_pack.sh DATA
set -euo pipefail
data=$(realpath "$1")
cd "$(dirname "$0")/.."
rm -rf .gpu && mkdir .gpu
cp -rL --no-preserve=mode "$data" .gpu/data
"${PYTHON:-python3}" -m pip download -q --no-deps --only-binary=:all: --python-version 3.12 --implementation cp \
  --platform manylinux_2_28_x86_64 --platform manylinux_2_17_x86_64 --platform manylinux2014_x86_64 -d .gpu/wheels \
  mmcv-lite==2.0.1 mmdet==3.3.0 mmengine==0.10.7 mmyolo==0.6.0 ultralytics==8.4.190 \
  addict execnet msgspec platformdirs prettytable pycocotools pytest-xdist shapely termcolor terminaltables \
  ultralytics-platform ultralytics-thop wcwidth yapf
du -sh .gpu
