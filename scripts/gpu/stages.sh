# shellcheck shell=bash disable=SC2154,SC2034 # it shares variables with gpu-check and steps.sh
# The stages of scripts/gpu-check, the most telling first. Each builds only what it runs.

stages=(main nccl tests kernels python sanitizer large time-steps time-hot time-kernels time-uncached time-cached time-rows)
declare -A summaries=(
  [main]="a real table at 8, 4 and 2 bits, bit for bit against the CPU; then the headline timings"
  [nccl]="ranks as processes, on one GPU too: lookups, a graph, an abort, beside torch's NCCL, and overlapped"
  [tests]="what the simulator assumes of CUDA; streams, captures, the commands, the operators and the server"
  [kernels]="every conformance case, and those that may pool on each pooling kernel"
  [python]="the Python tests, on torch's CUDA tensors"
  [sanitizer]="compute-sanitizer's memcheck, racecheck and synccheck"
  [large]="tables past 4 GiB, and a million lookups"
  [time-steps]="an optimizer's step in each format, on skewed ids, and with all ids on one row"
  [time-hot]="a table with 10% of its rows hot, beside one that is all on the GPU, and FBGEMM's cache"
  [time-kernels]="each pooling kernel on the batches between which embq chooses"
  [time-uncached]="the lookup suite's large tables, MLPerf's model, and the peers at other dims"
  [time-cached]="the lookup suite's small tables"
  [time-rows]="quantizing, prepacking and loading"
)
pool_kernels=(general short narrow)

list_stages() {
  local name
  for name in "${stages[@]}"; do
    printf '%-14s %s\n' "$name" "${summaries[$name]}"
  done
}

build_targets() {
  # shellcheck disable=SC2016 # the inner shell expands them
  step build bash -c 'cmake -S . -B "$1" -G Ninja "${@:3}" && xargs cmake --build "$1" --target <<<"$2"' \
    build "$build" "$*" "${build_options[@]}"
  $passed || lacks=build
}

# criterion NAME COMMAND...: Criterion exits with 0 when its filter matches nothing.
criterion() {
  expect='Passing: [1-9]' step "$@"
}

# cases NAME PROGRAM [FILTER]
cases() {
  criterion "$1" "$build/bin/test-$2" --filter "cuda/${3:-*}"
}

# timings NAME OPTION...: the JSON is kept if it is stopped.
timings() {
  step "$1" "$build/bin/embq-perf" run --device cuda:0 --scratch "$build" -o "$results/$stage/$1.json" "${@:2}"
}

missing_torch() {
  local test='import numpy, torch; assert torch.cuda.is_available()'
  ! $rehearsal || test='import numpy, torch'
  if [[ $lacks ]]; then echo "$lacks"; else "$python" -c "$test" 2>/dev/null || echo "PyTorch with CUDA"; fi
}

# A missed target gives peers.py the status 1, and is left to the table of targets.
time_peers() {
  local json=$results/$stage/peers.json missing
  missing=$(missing_torch)
  ! $rehearsal || missing="real GPU for PyTorch"
  # shellcheck disable=SC2016 # the inner shell expands them
  lacks=$missing most=120 step time-peers bash -c '"${@:2}" --json "$1" || [[ -f $1 ]]' peers "$json" \
    "$python" perf/peers.py --device cuda:0 --group "$1"
}

# tabulate TIMINGS [OPTION]
tabulate() {
  # The table is wanted most when the time has run out.
  stage_start=$SECONDS
  has "$python" || lacks=Python
  most=5 step targets "$python" perf/gpu_targets.py "$results/$stage"/{"$1",peers}.json "${@:2}"
}

stage_main() {
  build_targets test-real-table embq-perf embq_torch
  local missing=$lacks table=${EMBQ_REAL_TABLE:-$bundle/table.safetensors}
  [[ -f $table ]] || missing="table, which --bundle makes"
  lacks=$missing most=120 EMBQ_REAL_TABLE=$table cases real-table real-table
  most=180 timings time-headlines --suite lookup --suite mlperf --suite quantize \
    --filter 'lookup/*[tq][842]/dim128/uncached/ids20/uniform/batch65536/cold' \
    --filter 'lookup/*[tq][842]/dim128/uncached/ids1/uniform/batch65536/cold' \
    --filter 'mlperf/*/batch8192/cold' --filter 'quantize/*/dim128/1GiB/cold' --filter 'quantize/tq*/cold'
  time_peers dim-128
  tabulate time-headlines
}

# on_processes NAME GPUS COMMAND...
on_processes() {
  most=75 expect='^Note: ' step "$1" scripts/gpu/launch-ranks "${@:2}"
}

stage_nccl() {
  build_targets test-nccl-process test-cli test-cuda embq_torch
  local name ranks=$gpus alone=''
  ! $rehearsal || ranks=1 # the harder case, and the one that most hosts have
  ((gpus > 1)) || alone="no message was sent, since a thread needs a GPU of its own"
  for name in lookups graph abort; do
    on_processes "$name" "$ranks" "$build/bin/test-nccl-process" --filter "rank/$name"
  done
  lacks=$(missing_torch) NCCL_LAUNCH_ORDER_IMPLICIT=1 on_processes beside-torch "$ranks" \
    "$python" tests/gpu/beside_torch.py
  lacks=$(missing_torch) NCCL_LAUNCH_ORDER_IMPLICIT=1 on_processes overlap "$ranks" \
    "$python" tests/gpu/overlap.py
  most=75 EMBQ_TRY_ONE_GPU=1 criterion command-on-one-gpu "$build/bin/test-cli" --filter 'one_gpu/*'
  most=45 note=$alone cases command-on-threads cli '@(lookup_on_several*|the_manuals*)'
  most=45 note=$alone cases graph-on-threads cuda 'graph_replays_a_sharded*'
}

stage_tests() {
  build_targets test-known-answers test-cuda test-cli test-perf test-torch test-triton
  local alone=''
  ((gpus > 1)) || alone="its ranks sent no message, since there is one GPU"
  most=60 cases known-answers known-answers
  most=90 note=$alone cases streams cuda
  most=150 note=$alone cases commands cli
  note=$alone cases embq-perf perf
  most=45 note=$alone cases operators torch
  most=60 note=$alone cases triton-backend triton
  CUDA_VISIBLE_DEVICES='' CUDASIM_DEVICES=0 expect='one is required' step a-skip-fails \
    bash -c '! "$@"' skip "$build/bin/test-known-answers"
}

stage_kernels() {
  build_targets test-conformance
  local kernel alone=''
  ((gpus > 1)) || alone="its ranks sent no message, since there is one GPU"
  for kernel in "${pool_kernels[@]}"; do
    most=130 note=$alone EMBQ_POOL_KERNEL=$kernel cases "$kernel" conformance
  done
  ! $rehearsal || [[ ! -d $bundle ]] || step bundle-is-enough scripts/gpu/uses-only-the-bundle "$build"
}

stage_python() {
  build_targets embq_torch embq embq-perf
  lacks=$(missing_torch) step pytest "$python" -m pytest -q -m cuda tests/python
}

# NCCL probes kernels that a GPU may lack, which the sanitizer would report as failed calls.
sanitizer_options=(--report-api-errors no --kernel-name kns=embq --target-processes all --error-exitcode 1)

stage_sanitizer() {
  build_targets test-conformance embq-perf
  local tool kernel sanitize tools=(memcheck racecheck synccheck) note=''
  local pooling='very_long*|a_very_long*|bad_offsets_are_reported*|the_widest_rows_pool|uneven_pooling_takes*|trellis_bags*'
  local others='quantize_takes*|trellis_ties*|strided*|saved_tables*|ids_with_no*|sharded_equals_unsharded_on_1*|'
  others+='sharded_results*|interaction_gives*|fake_*|update_re*|mse_ends*|the_widest*|'
  others+='uneven_results*|a_bad_inverse*|sharded_uneven*_on_1*|an_unknown_key*|a_prepared_lookup_sees*|'
  others+='hot_rows_serve*|a_refresh_follows*|an_update_reaches*|sharded_hot_rows*|'
  others+='steps_have*format*|a_rows_uses*|uses_stay*|one_rank_steps*|a_random_fill*'
  if $rehearsal; then
    tools=(memcheck) note="without compute-sanitizer; the simulator made its own checks"
  elif ! has compute-sanitizer; then
    lacks=${lacks:-compute-sanitizer}
  elif [[ ! $lacks ]]; then
    # Some virtual machines hide from it what it needs.
    [[ $(timeout 30 compute-sanitizer "$build/bin/embq-perf" run --device cuda:0 --check --filter 'quantize/*' \
      -o "$build/probe.json" 2>&1) != *"Device not supported"* ]] || lacks="support for this GPU in compute-sanitizer"
  fi
  for tool in "${tools[@]}"; do
    sanitize=(compute-sanitizer --tool "$tool" "${sanitizer_options[@]}")
    ! $rehearsal || sanitize=()
    for kernel in "${pool_kernels[@]}"; do
      # Only the general kernel has shared memory and barriers, and the short one has a vote.
      [[ $tool == memcheck || $kernel == general || $tool-$kernel == synccheck-short ]] || continue
      most=45 EMBQ_POOL_KERNEL=$kernel criterion "$tool-$kernel" "${sanitize[@]}" \
        "$build/bin/test-conformance" --filter "cuda/@($pooling)"
    done
    most=60 criterion "$tool-others" "${sanitize[@]}" "$build/bin/test-conformance" --filter "cuda/@($others)"
    most=30 step "$tool-benchmarks" "${sanitize[@]}" "$build/bin/embq-perf" run --device cuda:0 \
      --scratch "$build" --check -o "$build/probe.json"
  done
}

stage_large() {
  build_targets test-slow test-stress
  most=200 cases tables slow
  cases endurance stress 'endures_*'
}

stage_time_steps() {
  build_targets embq-perf
  most=240 timings time-steps --suite step --samples 5
  tabulate time-steps --steps
}

stage_time_hot() {
  build_targets embq-perf embq_torch
  most=240 timings time-lookups --suite hot --samples 5
  time_peers hot-rows
  tabulate time-lookups --hot
}

stage_time_kernels() {
  build_targets embq-perf
  local kernel
  for kernel in "${pool_kernels[@]}"; do
    most=130 EMBQ_POOL_KERNEL=$kernel timings "time-$kernel" --suite lookup --suite mlperf --samples 5 \
      --filter 'lookup/int4/dim128/uncached/ids*/uniform/*/cold' --filter 'lookup/int4/*/cached/*/batch1/warm' \
      --filter 'mlperf/int[84]/*/cold' --filter 'mlperf/tq4/*/cold'
  done
}

stage_time_uncached() {
  build_targets embq-perf embq_torch
  most=300 timings time-lookups --suite lookup --suite mlperf --samples 5 --filter '*/uncached/*/cold' --filter 'mlperf/*'
  time_peers other-dims
}

stage_time_cached() {
  build_targets embq-perf
  timings time-lookups --suite lookup --samples 5 --filter '*/cached/*'
}

stage_time_rows() {
  build_targets embq-perf
  timings time-rows --suite quantize --suite prepack --suite load --samples 5 --filter '*/cold' --filter 'load/*'
}
