#!/usr/bin/env bash
# Times a build on every GPU of a job, compares it with a baseline, and plots the series.
#
#   sbatch perf/cluster/slurm.sbatch PROGRAM FOLDER [RUN_OPTION]...
#
# PROGRAM is embq-perf, and every node must see it and FOLDER. The first run becomes
# FOLDER/baseline.json; copy a later one over it to accept a change. The job exits as compare does.
#SBATCH --job-name=embq-perf
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=60
set -euo pipefail

(($# >= 2)) || { echo "usage: sbatch slurm.sbatch PROGRAM FOLDER [RUN_OPTION]..." >&2 && exit 2; }
program=$1 folder=$2
shift 2
(($#)) || set -- --suite smoke --suite sharded

run=$folder/runs/$(date -u +%Y%m%dT%H%M%SZ)-$SLURM_JOB_ID
mkdir -p "$folder/runs" || exit 2
# A run that fails must not pass for a regression.
srun --kill-on-bad-exit=1 "$program" run --output "$run.json" "$@" || exit 2

[[ -e $folder/baseline.json ]] || cp "$run.json" "$folder/baseline.json"
"$program" report "$folder"/runs/*.json --output "$folder/report.html" || true
"$program" compare "$folder/baseline.json" "$run.json" --as junit >"$run.xml" || true
exec "$program" compare "$folder/baseline.json" "$run.json"
