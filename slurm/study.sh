#!/usr/bin/env bash
# Usage: sbatch [--array=1-9] slurm/study.sh NAME --data DATA --out DIR [flags of `paracap study`]
# Each job of the array trains one part, on a rank for each task, and the last to end writes the
# whole tables. After a failure or the time limit, submit it again: it resumes. See site.sh.
#SBATCH --job-name=paracap-study
#SBATCH --array=1-4
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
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

find_part
on_all_ranks paracap study --part "$PART" "$@"
