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

find_part
one_task paracap shards --part "$PART" "$@"
