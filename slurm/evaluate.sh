#!/usr/bin/env bash
# Usage: sbatch slurm/evaluate.sh [RUN... and flags of `paracap evaluate`]
# Without arguments, it scores the run that pretrain.sh makes without any. See site.sh.
#SBATCH --job-name=paracap-evaluate
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=2
#SBATCH --time=01:00:00
#SBATCH --output=paracap-%j.out
#SBATCH --open-mode=append
set -euo pipefail

# A job runs a copy of this file, so SLURM is asked where the original lies.
me="$0"
[[ -f "$(dirname "$me")/common.sh" ]] ||
    me="$(scontrol show job "${SLURM_JOB_ID:?}" | sed -n 's/^ *Command=//p' | sed -n 1p)"
source "$(dirname "${me%%.sh *}")/common.sh"

one_task paracap evaluate "${@:-runs/scenes}"
