# shellcheck shell=bash disable=SC2154,SC2034 # it shares variables with gpu-check and stages.sh
# Running a stage's steps within its time, and reporting each at once. A stage's rows and logs stay
# in $build/results, so the report covers earlier runs too, wherever those wrote theirs.

most_log_bytes=1000000
failures=0 omissions=0 running=''

open_report() {
  output=$1 results=$build/results
  mkdir -p "$output" "$results"
  exec 9>"$build/lock"
  flock --nonblock 9 || die "another gpu-check is using $build"
  local signal
  for signal in INT TERM HUP; do
    # shellcheck disable=SC2064 # each trap has its own signal
    trap "stop_on $signal" "$signal"
  done
}

describe_stage() {
  local folder=$results/$1 log
  printf '\n## %s\n\n' "$1"
  [[ -f $folder/rows.md ]] || { echo "Not run." && return 0; } # in a trap, a bare return gives the signal
  cat "$folder/rows.md"
  [[ $1 != "$stage" || ! ${2:-} ]] || echo "$2"
  [[ ! -f $folder/targets.log ]] || printf '\n%s\n' "$(<"$folder/targets.log")"
  for log in "$folder"/time-*.log; do
    [[ ! -f $log ]] || printf '\n~~~\n%s\n~~~\n' "$(<"$log")"
  done
}

# publish [LAST_ROW]: each file is replaced whole, so a kill at any time leaves both readable.
publish() {
  local name
  {
    printf '# GPU check\n\n- GPU: %s\n- GPUs: %s; a test that needs more is skipped\n' "$hardware" "$gpus"
    printf -- '- Toolkit: %s\n- Logs and timings: logs.tar.gz\n' "$("$CUDACXX" --version | grep release)"
    for name in "${stages[@]}"; do describe_stage "$name" "${1:-}"; done
  } >"$output/.new"
  mv "$output/.new" "$output/report.md"
  tar -C "$results" -czf "$output/.new" .
  mv "$output/.new" "$output/logs.tar.gz"
}

begin_stage() {
  stage=$1 stage_start=$SECONDS lacks=''
  rm -rf "${results:?}/$stage"
  mkdir "$results/$stage"
  printf 'Started at %s, on %s cores.\n\n| step | result |\n|---|---|\n' "$(date -u '+%F %T UTC')" "$(nproc)" \
    >"$results/$stage/rows.md"
}

report() {
  say "$stage: $1: $2"
  echo "| $1 | $2 |" >>"$results/$stage/rows.md"
  publish
}

trim() {
  (($(stat -c %s "$1") > most_log_bytes)) || return 0
  { head -c $((most_log_bytes / 2)) "$1" && printf '\n[...]\n' && tail -c $((most_log_bytes / 2)) "$1"; } >"$1.new"
  mv "$1.new" "$1"
}

stop_on() {
  trap '' INT TERM HUP
  if [[ $running ]]; then
    kill "$running" || true
    wait "$running" || true
    trim "$results/$stage/$step_name.log"
    report "$step_name" "STOPPED by SIG$1"
  fi
  exit $((128 + $(kill -l "$1")))
}

# step NAME COMMAND...: runs it with its output in NAME.log, and sets $passed. A line of that which
# begins with "Note: " goes into the report. These may be set for one call:
#   lacks   something that it needs and that is missing, so that it is not run
#   most    the seconds that it may take, so that a hang leaves time for the later steps
#   expect  a pattern that its output must have
#   note    something to say of a pass
step() {
  step_name=$1 passed=false
  shift
  local log=$results/$stage/$step_name.log start=$SECONDS status=0
  local left=$((stage_start + stage_seconds - SECONDS))
  if [[ $lacks ]]; then
    ((++omissions))
    report "$step_name" "not run: no $lacks"
    return
  elif ((left <= 0)); then
    ((++failures))
    report "$step_name" "FAILED: the stage's $stage_seconds s were over before it"
    return
  fi
  ((${most:-left} >= left)) || $rehearsal || left=$most
  publish "| $step_name | started, and has not finished |"
  timeout --kill-after 10 "$left" "$@" >"$log" 2>&1 </dev/null 9>&- &
  running=$!
  wait "$running" || status=$?
  running=''
  local took=$((SECONDS - start)) said
  if ((status == 0)) && { [[ ! ${expect:-} ]] || grep -qE "$expect" "$log"; }; then
    passed=true said=${note:-$(sed -n '/^Note: /{s///p;q}' "$log")}
    trim "$log"
    report "$step_name" "passed in $took s${said:+; $said}"
    return
  fi
  ((++failures))
  trim "$log"
  tail -n 40 "$log" >&2
  ((took < left)) || said=", at its time limit"
  report "$step_name" "FAILED after $took s${said:-}; see $stage/$step_name.log"
}

close_report() {
  say "wrote $output/report.md after $SECONDS s: $failures steps failed, and $omissions were not run"
  ((failures == 0))
}
