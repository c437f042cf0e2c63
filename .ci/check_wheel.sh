#!/usr/bin/env bash
# Installs the built wheel on Python 3.15 outside the checkout, and uses it. No command may write to stderr.
# Usage: .ci/check_wheel.sh [PIP_REQUIREMENT]    such as "mmxspec[openvino] @ git+file://$PWD", in place of the wheel
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

python3.15 -m venv venv
if [ $# = 0 ]; then
  # A copy, so that no stale build directory of the checkout reaches the wheel.
  mkdir source
  git -C "$checkout" ls-files -z | tar -C "$checkout" --null -T - -c | tar -C source -x
  venv/bin/pip wheel -q --no-deps ./source
  rm -r source
fi
venv/bin/pip install -q "${1:-$(echo mmxspec-*.whl)[openvino]}"
venv/bin/python -c 'import pathlib, mmxspec_core.imaging.synthetic as s; s.write_night_set(pathlib.Path("data"), 8, 4, 96)'

run_mmxspec() {
  if ! venv/bin/mmxspec "$@" 2>stderr.txt || [ -s stderr.txt ]; then
    echo "failed, or wrote to stderr: mmxspec $*" && cat stderr.txt && exit 1
  fi
}
run_mmxspec train yolov11_plus_flir --data data --epochs 2 --img-size 96 --work-dir run
run_mmxspec test yolov11_plus_flir run --data data
run_mmxspec export run --out model.xml
run_mmxspec predict model.xml data/visible/val data/infrared/val --out detections
run_mmxspec profile yolov11_gaff_flir --img-size 64
