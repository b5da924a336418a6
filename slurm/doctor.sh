#!/usr/bin/env bash
# Usage: sbatch [--nodes=4 --ntasks-per-node=8] slurm/doctor.sh [flags of `paracap doctor`]
# Ask for the nodes and tasks that the training will have. See site.sh.
#SBATCH --job-name=paracap-doctor
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --time=00:10:00
#SBATCH --output=paracap-%j.out
#SBATCH --open-mode=append
set -euo pipefail

# A job runs a copy of this file, so SLURM is asked where the original lies.
me="$0"
[[ -f "$(dirname "$me")/common.sh" ]] ||
    me="$(scontrol show job "${SLURM_JOB_ID:?}" | sed -n 's/^ *Command=//p' | sed -n 1p)"
source "$(dirname "${me%%.sh *}")/common.sh"

on_all_ranks paracap doctor "$@"
