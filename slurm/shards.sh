#!/usr/bin/env bash
# Usage: sbatch [--array=1-16] slurm/shards.sh CAPTIONS... [flags of `paracap shards`] --out DATA
# Each job of the array makes one part, and the last to end finishes DATA. After a failure or the
# time limit, submit it again: finished shards are kept. See site.sh.
#SBATCH --job-name=paracap-shards
#SBATCH --array=1-4
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --output=paracap-%A_%a.out
#SBATCH --open-mode=append
set -euo pipefail

# A job runs a copy of this file, so SLURM is asked where the original lies.
me="$0"
[[ -f "$(dirname "$me")/common.sh" ]] ||
    me="$(scontrol show job "${SLURM_JOB_ID:?}" | sed -n 's/^ *Command=//p' | sed -n 1p)"
source "$(dirname "${me%%.sh *}")/common.sh"

first="${SLURM_ARRAY_TASK_MIN:-1}" parts="${SLURM_ARRAY_TASK_COUNT:-1}"
((${SLURM_ARRAY_TASK_MAX:-1} - first + 1 == parts)) ||
    fail "Give --array a range without gaps, such as 1-8. Finished shards are not made again."

one_task paracap shards --part "$((${SLURM_ARRAY_TASK_ID:-1} - first + 1))/$parts" "$@"
