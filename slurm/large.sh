#!/usr/bin/env bash
# Usage: sbatch slurm/large.sh --data CAPTIONS --images DIR [--from MODEL] [flags of `paracap train`]
# It fine-tunes all layers of a 7B model on two nodes of eight GPUs, and takes ZeRO 3 if their memory
# needs that. Partition, account, GPUs and environment are set in site.sh.
#SBATCH --job-name=paracap-large
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@900
#SBATCH --requeue
#SBATCH --output=paracap-%j.out
#SBATCH --open-mode=append
set -euo pipefail

# A job runs a copy of this file, so SLURM is asked where the original lies.
me="$0"
[[ -f "$(dirname "$me")/common.sh" ]] ||
    me="$(scontrol show job "${SLURM_JOB_ID:?}" | sed -n 's/^ *Command=//p' | sed -n 1p)"
source "$(dirname "${me%%.sh *}")/common.sh"

[[ " $* " == *" --data"[\ =]* ]] || fail "Name your captions: --data CAPTIONS --images DIR"
[[ " $* " == *" --from"[\ =]* ]] || set -- --from Qwen/Qwen2.5-VL-7B-Instruct "$@"
[[ " $* " == *" --recipe"[\ =]* ]] || set -- --recipe pretrained-large "$@"
train_or_requeue "$@"
