# shellcheck shell=bash
# Sourced after setup.sh: work that takes the processor time which the tests leave. It has the
# lowest priority, so that it does not upset them.

declare -A background_jobs=()
background_logs=$(mktemp -d)

stop_background() {
  local job
  for job in "${background_jobs[@]}"; do
    kill -- "-$job" 2>/dev/null || true
  done
  rm -r "$background_logs"
}
trap stop_background EXIT

# meanwhile NAME COMMAND...: starts a command or a function, in a process group of its own.
meanwhile() {
  set -m
  (
    set +m
    renice --priority 19 "$BASHPID" >/dev/null
    "${@:2}"
  ) &>"$background_logs/$1" </dev/null &
  background_jobs[$1]=$!
  set +m
}

# await NAME: shows what it printed, and fails if it did.
await() {
  local status=0
  wait "${background_jobs[$1]}" || status=$?
  unset "background_jobs[$1]"
  cat "$background_logs/$1"
  ((status == 0)) || die "failed: $1"
}
