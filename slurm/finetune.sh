#!/usr/bin/env bash
# Usage: sbatch [--nodes=4 --ntasks-per-node=8] slurm/finetune.sh --from RUN --data DATA [flags]
# It takes the flags of `paracap train`. Without --from and --data, it starts from the run that
# pretrain.sh makes without flags. See site.sh.
#SBATCH --job-name=paracap-finetune
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --output=paracap-%j.out
#SBATCH --open-mode=append
set -euo pipefail

# A job runs a copy of this file, so SLURM is asked where the original lies.
me="$0"
[[ -f "$(dirname "$me")/common.sh" ]] ||
    me="$(scontrol show job "${SLURM_JOB_ID:?}" | sed -n 's/^ *Command=//p' | sed -n 1p)"
source "$(dirname "${me%%.sh *}")/common.sh"

if [[ " $* " != *" --from"[\ =]* ]]; then
    [[ " $* " != *" --data"[\ =]* ]] || fail "Name the model to start from: --from RUN"
    set -- --from runs/scenes "$@"
fi
train_or_requeue "$@"
