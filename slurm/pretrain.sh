#!/usr/bin/env bash
# Usage: sbatch slurm/pretrain.sh [flags of `paracap train`]
# One task is one rank. Ask for a site's partition, account and GPUs on sbatch's command line:
#   sbatch --nodes=4 --ntasks-per-node=8 --gpus-per-node=8 slurm/pretrain.sh --data DATA
#SBATCH --job-name=paracap
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --time=04:00:00
#SBATCH --output=paracap-%j.out
#SBATCH --open-mode=append
set -euo pipefail

# A checkout's own environment, if there is one; otherwise `paracap` must be on the PATH.
export PATH="$PWD/.venv/bin:$PATH"

MASTER_ADDR="$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)"
if [[ "$SLURM_JOB_NUM_NODES" == 1 ]]; then
    MASTER_ADDR=127.0.0.1 # Then the ranks listen on loopback alone.
fi
export MASTER_ADDR
export MASTER_PORT="${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}"

srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" paracap train "$@"
