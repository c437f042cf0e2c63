#!/usr/bin/env bash
# Usage: tools/launch.sh COMMAND PROCESSES [its arguments]
exec "${PYTHON:-python}" -m torch.distributed.run \
  --nnodes="${NNODES:-1}" --node-rank="${NODE_RANK:-0}" --nproc-per-node="$2" \
  --master-addr="${MASTER_ADDR:-127.0.0.1}" --master-port="${PORT:-29500}" \
  "$(dirname "$0")/$1.py" "${@:3}" --launcher pytorch
