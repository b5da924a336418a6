# What the job scripts share. Sourcing it applies site.sh and, outside a job, submits the script.
# A script then runs `one_task paracap ...`, `on_all_ranks paracap ...` or `train_or_requeue FLAGS`.

SCRIPTS="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"

say() { echo "paracap: $*" >&2; }

fail() {
    say "$*"
    exit 1
}

apply_site() {
    local before name missed=()
    before=" ${!SBATCH_*} "
    # A checkout's own environment comes first, unless site.sh puts another before it.
    [[ ! -x "$SCRIPTS/../.venv/bin/paracap" ]] || PATH="${SCRIPTS%/*}/.venv/bin:$PATH"
    set +u # `module` and `conda activate` read unset variables.
    source "$SCRIPTS/site.sh"
    set -u
    [[ -n "${SLURM_JOB_ID:-}" ]] || return 0
    for name in "${!SBATCH_@}"; do
        [[ "$before" == *" $name "* ]] || missed+=("$name")
    done
    if ((${#missed[@]})); then
        say "warning: site.sh sets ${missed[*]}, which sbatch did not see." \
            "Run \`source $SCRIPTS/site.sh\` before sbatch."
    fi
}

# The kernel picks a port, and gives it to no one else while this socket is bound to it. Since the
# socket does not listen, rank 0 can still take the port. The holder ends with this shell.
reserve_port() {
    [[ -z "${PORT_HOLDER_PID:-}" ]] || return 0
    coproc PORT_HOLDER {
        exec python3 -S -c '
import socket, sys
held = socket.socket()
held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
held.bind(("", 0))
print(held.getsockname()[1], flush=True)
sys.stdin.read()'
    }
    read -r MASTER_PORT <&"${PORT_HOLDER[0]}" || fail "python3 could not reserve a port."
    export MASTER_PORT
}

# The value of a key in what `scontrol show` prints.
shown() { scontrol show "$1" "$2" | tr ' ' '\n' | sed -n "s/^$3=//p" | sed -n 1p; }

# Sets LAUNCH to the srun that starts a rank for each GPU, or without GPUs for each task.
prepare_ranks() {
    local nodes="$SLURM_JOB_NUM_NODES" gpus="${SLURM_GPUS_ON_NODE:-0}"
    local ranks="${SLURM_NTASKS:-$nodes}" cpus="${SLURM_CPUS_PER_TASK:-1}"
    # Rank 0 may outlast the others while it waits for mlflow, whatever the site's WaitTime.
    LAUNCH=(srun --kill-on-bad-exit=1 --wait=0 --export=ALL)
    if ((gpus > 0)); then
        LAUNCH+=(--gpu-bind=none) # NCCL's fast paths need ranks to see their neighbours' GPUs.
    fi
    # From SLURM 23.11 on, --gpus-per-task is in the second variable.
    if ((gpus > 0)) && [[ -z "${SLURM_GPUS_PER_TASK:-}" && "${SLURM_TRES_PER_TASK:-}" != *gpu* ]]; then
        ranks=$((gpus * nodes)) cpus=$((SLURM_CPUS_ON_NODE / gpus))
        [[ "${SLURM_GPUS:-$ranks}" =~ ^(.*:)?$ranks$ ]] ||
            fail "The nodes hold unequal numbers of GPUs. Use --gpus-per-node, not --gpus."
        ((cpus > 0)) ||
            fail "$gpus GPUs on a node need as many CPUs. Add --ntasks-per-node=$gpus to sbatch."
        LAUNCH+=(--ntasks="$ranks" --ntasks-per-node="$gpus")
    fi
    LAUNCH+=(--cpus-per-task="$cpus")
    if ((nodes == 1)); then
        export MASTER_ADDR=127.0.0.1 # Then the ranks listen on loopback alone.
    else
        MASTER_ADDR="$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)"
        MASTER_ADDR="$(shown node "$MASTER_ADDR" NodeAddr)"
        export MASTER_ADDR
    fi
    reserve_port
    say "Job $SLURM_JOB_ID: $ranks rank(s) on $SLURM_JOB_NODELIST meet at $MASTER_ADDR:$MASTER_PORT."
}

on_all_ranks() {
    prepare_ranks
    "${LAUNCH[@]}" "$@"
}

one_task() {
    srun --nodes=1 --ntasks=1 --export=ALL --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "$@"
}

# Sets PART to this job's place in its array, as I/N.
find_part() {
    local first="${SLURM_ARRAY_TASK_MIN:-1}" parts="${SLURM_ARRAY_TASK_COUNT:-1}"
    ((${SLURM_ARRAY_TASK_MAX:-1} - first + 1 == parts)) ||
        fail "Give --array a range without gaps, such as 1-8. Finished work is not done again."
    PART="$((${SLURM_ARRAY_TASK_ID:-1} - first + 1))/$parts"
}

# Runs `paracap train`. Succeeds only if the training is finished, so `afterok` can be trusted.
train_or_requeue() {
    local step status warned=""
    prepare_ranks
    PARACAP_STATUS_FILE="$(mktemp)"
    export PARACAP_STATUS_FILE
    trap 'rm -f "$PARACAP_STATUS_FILE"' EXIT
    # In the background, since a shell runs its traps only between commands.
    "${LAUNCH[@]}" paracap train "$@" &
    step=$!
    trap 'warned=1; kill -USR1 "$step" || true; say "SLURM warns that the job ends soon."' USR1
    trap : TERM # SLURM tells the ranks itself. The job must last until they have saved.
    while kill -0 "$step" 2>/dev/null; do wait "$step" || true; done
    wait "$step" && return 0 || status=$?
    [[ "$(<"$PARACAP_STATUS_FILE")" == saved ]] || exit "$status"
    # A grace time before pre-emption begins with SIGTERM to the ranks alone.
    [[ "$(shown job "$SLURM_JOB_ID" PreemptTime)" != [0-9]* ]] || warned=1
    # A job that is no longer running was cancelled, or SLURM has requeued it already.
    if [[ -z "$warned" || "$(shown job "$SLURM_JOB_ID" JobState)" != RUNNING ]]; then
        fail "The training is saved. The same command resumes it."
    fi
    requeue
}

requeue() {
    local count="${SLURM_RESTART_COUNT:-0}"
    ((count < ${PARACAP_MOST_REQUEUES:-100})) ||
        fail "The training is saved, but was requeued $count times. The same command resumes it."
    ((SECONDS > 120)) ||
        say "warning: This start lasted $SECONDS s. Keep --time well above the warning's 5 minutes."
    say "The training is saved. Job $SLURM_JOB_ID goes back into the queue."
    scontrol requeue "$SLURM_JOB_ID" || fail "SLURM refuses. The same command resumes the training."
    exit 1
}

apply_site
command -v paracap >/dev/null ||
    fail "It is not on the PATH. Run \`make install\` in the checkout, or see $SCRIPTS/site.sh."
if [[ -z "${SLURM_JOB_ID:-}" && -z "${SUBMITS_JOBS:-}" ]]; then
    exec sbatch "$0" "$@"
fi
