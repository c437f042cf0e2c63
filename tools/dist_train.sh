#!/usr/bin/env bash
# Usage: tools/dist_train.sh CONFIG PROCESSES [train flags]
# On several nodes, set NNODES, NODE_RANK, MASTER_ADDR and PORT.
exec bash "$(dirname "$0")/launch.sh" train "$2" "$1" "${@:3}"
