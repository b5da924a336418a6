#!/usr/bin/env bash
# Usage: slurm/chain.sh [--out DIR] [PRETRAIN FLAGS] [-- FINETUNE FLAGS [-- EVALUATE FLAGS]]
# Submits pretrain.sh, finetune.sh and evaluate.sh, each to start when the one before has finished.
# The runs are DIR/pretrain and DIR/finetune, and DIR is runs/chain by default. Of the first flags,
#   --data and --deepspeed_config hold for both trainings, unless fine-tuning is given its own;
#   --nodes, --ntasks-per-node, --cpus-per-task, --gpus-per-node and --time go to sbatch for both;
#   --dependency goes to sbatch for the first.
# The same command again resumes the chain. See site.sh.
#SBATCH --job-name=paracap-chain
#SBATCH --ntasks=1
#SBATCH --time=00:05:00
#SBATCH --output=paracap-%j.out
set -euo pipefail

# A job runs a copy of this file, so SLURM is asked where the original lies.
me="$0"
[[ -f "$(dirname "$me")/common.sh" ]] ||
    me="$(scontrol show job "${SLURM_JOB_ID:?}" | sed -n 's/^ *Command=//p' | sed -n 1p)"
SUBMITS_JOBS=1
source "$(dirname "${me%%.sh *}")/common.sh"

out="" data="" config="" size=() after=() pretrain=() finetune=() jobs=()

set_once() {
    [[ -z "${!1}" || "${!1}" == "$value" ]] || fail "$flag is given twice. Give it once."
    printf -v "$1" %s "$value"
}

while (($#)) && [[ "$1" != -- ]]; do
    # The customary --deepspeed may name the config too.
    if [[ "$1" == --deepspeed && "${2:---}" == --* ]]; then
        shift
        continue
    fi
    case "${1%%=*}" in
    --out | --data | --deepspeed | --deepspeed[_-]config | --nodes | --ntasks-per-node | \
        --cpus-per-task | --gpus-per-node | --time | --dependency)
        flag="${1%%=*}" value="${1#*=}"
        if [[ "$1" != *=* ]]; then
            shift
            value="${1:-}"
        fi
        [[ -n "$value" && "$value" != --* ]] || fail "$flag needs a value."
        case "$flag" in
        --out) set_once out ;;
        --data) set_once data ;;
        --deepspeed*) set_once config ;;
        --dependency) after=("$flag=$value") ;;
        *) size+=("$flag=$value") ;;
        esac
        ;;
    -h | --help) exec sed -n "2,/^#SBATCH/s/^# //p" "$0" ;;
    *) pretrain+=("$1") ;;
    esac
    shift
done
shift || true
out="${out:-runs/chain}"
pretrain=(${data:+--data "$data"} ${config:+--deepspeed_config "$config"} --out "$out/pretrain"
    "${pretrain[@]}")
# `paracap train` takes each path once, so fine-tuning's own flags replace the chain's.
from="$out/pretrain"
while (($#)) && [[ "$1" != -- ]]; do
    case "${1%%=*}" in
    --data) data="" ;;
    --deepspeed[_-]config) config="" ;;
    --deepspeed) [[ "$1" != *=* && "${2:---}" == --* ]] || config="" ;;
    --from) from="" ;;
    --out) fail "The chain names fine-tuning's folder itself. Give --out before the first --." ;;
    esac
    finetune+=("$1")
    shift
done
shift || true

# If this script is itself a job, its allocation must not pass for that of the others.
unset "${!SLURM_JOB_@}" "${!SLURM_NTASKS@}" "${!SLURM_CPUS_@}" "${!SLURM_GPUS@}" "${!SLURM_MEM_@}" \
    "${!SLURM_TRES_@}" SLURM_NPROCS SLURM_RESTART_COUNT

submit() {
    local name="$1" job
    shift
    if ! job="$(sbatch --parsable --kill-on-invalid-dep=yes "${after[@]}" "$@")"; then
        ((${#jobs[@]} == 0)) || scancel "${jobs[@]}"
        fail "sbatch refused the job $name, so no job of the chain is left in the queue."
    fi
    job="${job%%;*}"
    jobs+=("$job") after=("--dependency=afterok:$job")
    echo "$name: job $job"
}

submit pretrain "${size[@]}" "$SCRIPTS/pretrain.sh" "${pretrain[@]}"
submit finetune "${size[@]}" "$SCRIPTS/finetune.sh" ${data:+--data "$data"} \
    ${config:+--deepspeed_config "$config"} ${from:+--from "$from"} --out "$out/finetune" \
    "${finetune[@]}"
submit evaluate "$SCRIPTS/evaluate.sh" "$out/finetune" "$@"
