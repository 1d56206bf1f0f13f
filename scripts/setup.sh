# shellcheck shell=bash
# Sourced by the other scripts: installs what is missing, and says so on standard error.
# System packages come from apt. Everything else goes under ~/.cache/embq.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/embq

say() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
  say "$@"
  exit 1
}

has() {
  command -v "$1" >/dev/null
}

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    printf '%s\n' "$output" >&2
    die "failed: $*"
  }
}

has_package() {
  case $1 in
  cmake | gcc | g++ | python3) has "$1" ;;
  ninja-build) has ninja ;;
  *) [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null) == installed ]] ;;
  esac
}

# Scripts that run side by side install one at a time.
install_packages() {
  mkdir -p "$cache"
  (
    flock 8
    install_missing_packages "$@"
  ) 8>"$cache/apt.lock"
}

install_missing_packages() {
  if ! has apt-get; then
    say "this is not Debian or Ubuntu, so these are assumed to be installed: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    has_package "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    has sudo || die "ask an administrator to run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing with apt: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying the lists at hand"
  quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y --no-install-recommends "${missing[@]}"
}

install_build_tools() {
  install_packages gcc g++ libc6-dev cmake ninja-build libjansson-dev libxxhash-dev "$@"
}

# Installs scripts/requirements/NAME.txt into the virtual environment $cache/NAME, and then any
# NAME-alone.txt without its dependencies.
install_wheels() {
  mkdir -p "$cache"
  (
    flock 7
    install_missing_wheels "$1"
  ) 7>"$cache/$1.lock"
}

install_missing_wheels() {
  local wanted=$root/scripts/requirements/$1.txt home=$cache/$1
  local alone=${wanted%.txt}-alone.txt
  cat "${wanted%.txt}"*.txt | cmp -s - "$home/installed.txt" && return
  install_packages python3 python3-venv ca-certificates
  say "installing into $home: $(grep -hv '^#' "${wanted%.txt}"*.txt | xargs)"
  quietly python3 -m venv --clear "$home"
  quietly "$home/bin/pip" install --requirement "$wanted"
  [[ ! -f $alone ]] || quietly "$home/bin/pip" install --no-deps --requirement "$alone"
  cat "${wanted%.txt}"*.txt >"$home/installed.txt"
}

install_triton() {
  install_wheels triton
  EMBQ_TRITON=$(echo "$cache"/triton/lib/python*/site-packages/pytriton/tritonserver/bin/tritonserver)
  export EMBQ_TRITON
}

nvidia_folder_of() {
  echo "$cache/$1"/lib/python*/site-packages/nvidia/cu13
}

# Sets CUDACXX to an nvcc of CUDA 12 or later, if there is one.
find_nvcc() {
  local nvcc
  for nvcc in "${CUDACXX:-}" "$(command -v nvcc)" /usr/local/cuda/bin/nvcc "$cache/cuda/bin/nvcc"; do
    if [[ -x $nvcc && $("$nvcc" --version) =~ release\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 12)); then
      export CUDACXX=$nvcc
      return
    fi
  done
  return 1
}

install_toolkit() {
  find_nvcc && return
  install_wheels toolkit
  local toolkit
  toolkit=$(nvidia_folder_of toolkit)
  # nvcc and CMake expect these names, which the wheels leave out.
  ln -sfn lib "$toolkit/lib64"
  ln -sfn libcudart.so.13 "$toolkit/lib/libcudart.so"
  ln -sfn "$toolkit" "$cache/cuda"
  find_nvcc || die "the toolkit in $cache/cuda does not run"
}

has_nvidia_driver() {
  [[ -e /proc/driver/nvidia/version || -e /dev/nvidiactl || -e /dev/dxg ]]
}

# This host's GPUs of sm_80 or later, as CMAKE_CUDA_ARCHITECTURES lists them, or nothing. One that
# $CUDACXX is too old to know gets PTX.
present_chips() {
  local chip known
  known=$("${CUDACXX:-true}" --list-gpu-code)
  for chip in $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    grep -xE '[0-9]+\.[0-9]' | tr -d .); do
    ((chip >= 80)) || continue
    if grep -qx "sm_$chip" <<<"$known"; then echo "$chip-real"; else echo 80-virtual; fi
  done | sort -u | paste -sd ';'
}

# show_progress COMMAND...: runs a Ninja build. A terminal gets one changing line, and a log a line
# for each tenth. The build's own output shows only if it fails, and a build with nothing to do is silent.
show_progress() {
  local log
  log=$(mktemp)
  NINJA_STATUS='[%f/%t] ' "$@" 2>&1 | tee "$log" | print_progress >&2 || {
    cat "$log" >&2 && rm "$log"
    die "failed: $*"
  }
  rm "$log"
}

print_progress() {
  local line percent shown=-1
  while IFS= read -r line; do
    [[ $line =~ ^\[([0-9]+)/([0-9]+)\]\ (Building|Linking) ]] || continue
    percent=$((100 * BASH_REMATCH[1] / BASH_REMATCH[2]))
    if [[ -t 1 ]]; then
      printf '\r%s: building, %d%% (%d s)\033[K' "${0##*/}" "$percent" "$SECONDS"
    elif ((shown < 0 || percent / 10 > shown / 10)); then
      printf '%s: building, %d%% (%d s)\n' "${0##*/}" "$percent" "$SECONDS"
    fi
    shown=$percent
  done
  [[ ! -t 1 ]] || ((shown < 0)) || echo
}

has_avx512() {
  local feature
  for feature in f bw dq vl; do
    grep -qw "avx512$feature" /proc/cpuinfo || return
  done
}
