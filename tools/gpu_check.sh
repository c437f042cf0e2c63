#!/usr/bin/env bash
# Runs the CUDA tests, a short training run and the benchmark offline, from the wheels and data in .gpu/ (gpu_pack.sh).
# Usage: tools/gpu_check.sh OUTPUT_DIRECTORY [STEP...]
# Steps run in order; steps joined by + run concurrently. docs/gpu.md describes them.
set -uo pipefail
default_steps=(tests+train predict train-10 train-64)
compile_steps=(compile-tests compile-cache compile-predict compile-train-10 compile-train-64)

exit_with_usage() {
  echo "usage: $0 OUTPUT_DIRECTORY [STEP[+STEP...]...]" >&2
  echo "steps: ${default_steps[*]//+/ } ${compile_steps[*]}" >&2
  exit 2
}

(($#)) || exit_with_usage
output_directory=$(realpath -m "$1")
shift
(($#)) || set -- "${default_steps[@]}"
for step in ${*//+/ }; do
  [[ " ${default_steps[*]//+/ } ${compile_steps[*]} " == *" $step "* ]] || exit_with_usage
done

cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python3} temporary_directory=$(mktemp -d) data=$PWD/.gpu/data
read -ra size_flags <<<"${SIZES:-}" # Overrides the sizes, for a dry run on a CPU.
trap 'ls "$temporary_directory/pids" | xargs -r kill; rm -rf "$temporary_directory"' EXIT
mkdir -p "$output_directory" "$temporary_directory/pids"
export PYTHONPATH=$temporary_directory/site PYTHONUNBUFFERED=1

report() { tee -a "$output_directory/results.txt"; }
add_prefix() { sed -u "s/^/[$1] /"; }
run_benchmark() { run_python tools/benchmark.py --data "$data" "$@" "${size_flags[@]}"; }
run_tests() { run_python -m pytest -v --durations 5 -p no:cacheprovider -n auto --maxprocesses "$@"; }

# timeout starts a process group that Ctrl-C does not reach, so the EXIT trap needs its PID.
run_python() {
  local status=0
  timeout -k 5 "${STEP_TIMEOUT:-480}" "$python" "$@" &
  touch "$temporary_directory/pids/$!"
  wait $! || status=$?
  rm -f "$temporary_directory/pids/$!"
  return $status
}

# Without bytecode, every process compiles the source of PyTorch again, and site-packages may be read-only.
enable_bytecode_cache() {
  local check='import importlib.util as u, os; exit(not os.path.exists(u.find_spec("torch").cached))'
  unset PYTHONDONTWRITEBYTECODE
  "$python" -c "$check" && return
  export PYTHONPYCACHEPREFIX=${XDG_CACHE_HOME:-$HOME/.cache}/mmxspec/bytecode
  echo "torch has no bytecode; caching it in $PYTHONPYCACHEPREFIX"
}

# Compilation uses mostly one core, so compiling all models concurrently is faster. These timings are invalid.
fill_compile_cache() {
  local batch_size trainer pid pids=() status=0
  run_benchmark --only prediction --compile >&2 &
  pids+=($!)
  for batch_size in ${CACHE_BATCH_SIZES:-10 64}; do
    for trainer in peer tard_sscf; do
      run_benchmark --only training --trainers "$trainer compiled" --batch-size "$batch_size" --batches 40 --epochs 1 >&2 &
      pids+=($!)
    done
  done
  for pid in "${pids[@]}"; do wait "$pid" || status=$?; done
  return $status
}

dispatch_step() {
  local training_flags=(--only training --epochs 5 --batch-size "${1##*-}")
  case $1 in
    tests) run_tests 8 tests/test_cuda.py tests/engine/test_training.py::test_every_parameter_is_optimized_and_moves ;;
    train)
      run_python -m mmxspec train yolov11_tard_sscf_flir --data "$data" --work-dir "$(mktemp -d -p "$temporary_directory")" \
        --img-size 320 --batch-size 16 --epochs 20 "${size_flags[@]}"
      ;;
    predict) run_benchmark --only prediction ;;
    train-*) run_benchmark "${training_flags[@]}" ;;
    compile-tests) run_tests 2 tests/engine/test_compile.py ;;
    compile-cache) fill_compile_cache ;;
    compile-predict) run_benchmark --only prediction --compile ;;
    compile-train-*) run_benchmark "${training_flags[@]}" --trainers "peer compiled" "tard_sscf compiled" ;;
  esac
}

run_step() {
  local step=$1 start=$SECONDS status=0 stderr_file=$output_directory/stderr.txt
  { dispatch_step "$step" 2>&1 >&3 | add_prefix "$step" >>"$stderr_file"; } 3>&1 | add_prefix "$step" | report || status=$?
  ((status == 0)) || grep -a "^\[$step\] " "$stderr_file" | tail -n 30 | cut -c -300
  echo "== $step: exit status $status after $((SECONDS - start)) s" | report
  return $status
}

enable_bytecode_cache
# An image's Python may be older than requires-python.
"$python" -m pip install -q --no-index --no-deps --no-compile --no-build-isolation --ignore-requires-python \
  --root-user-action ignore --target "$PYTHONPATH" .gpu/wheels/*.whl . || exit
"$python" -c 'from mmxspec.apis import train' || exit # Writes the bytecode once, before concurrent steps need it.
echo "== setup: $SECONDS s" | report

exit_status=0
for group in "$@"; do
  pids=()
  for step in ${group//+/ }; do
    run_step "$step" &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid" || exit_status=1; done
done
exit $exit_status
