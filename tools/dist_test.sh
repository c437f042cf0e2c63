#!/usr/bin/env bash
# Usage: tools/dist_test.sh CONFIG CHECKPOINT PROCESSES [test flags]
exec bash "$(dirname "$0")/launch.sh" test "$3" "$1" "$2" "${@:4}"
