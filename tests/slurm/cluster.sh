#!/usr/bin/env bash
# Usage: tests/slurm/cluster.sh COMMAND...
# Runs COMMAND on the login host of a private SLURM cluster with the nodes n1 and n2.
#
# The cluster has its own network, processes and mounts. When its first process ends, for any reason,
# the kernel removes them all. Each node has a network namespace and a host name of its own, so
# what listens on one node's loopback cannot be reached from the other.
# The status is COMMAND's, or 77 if this machine cannot hold the cluster.
set -euo pipefail

HERE="$(cd "$(dirname "$0")" && pwd)"
PROGRAMS="${HERE%/tests/slurm}/.slurm"
PACKAGES=(libhwloc15 liblua5.1-0 libmunge2 munge slurm-wlm-basic-plugins slurm-client slurmd slurmctld)
ISOLATED=(unshare --net --pid --mount --uts --ipc --fork --kill-child --mount-proc)
STATE=/run/cluster # On a private tmpfs.
NETWORK=10.77.0

cannot_start() {
    local line="########################################################################"
    printf '%s\n# THE SLURM TESTS DID NOT RUN: %s\n%s\n' "$line" "$*" "$line" >&2
    exit 77
}

unpack_packages() {
    local partial="$PROGRAMS.partial" file daemon
    rm -rf "$partial"
    mkdir -p "$partial"
    download() { (cd "$partial" && apt-get -qq -o APT::Sandbox::User=root download "${PACKAGES[@]}"); }
    if ! download && ! { apt-get -qq update && download; }; then
        rm -rf "$partial"
        cannot_start "Debian 12's packages cannot be downloaded: ${PACKAGES[*]}."
    fi
    for file in "$partial"/*.deb; do
        dpkg --extract "$file" "$partial"
        rm "$file"
    done
    # Under their packaged names the daemons ignore GPUs.
    for daemon in slurmctld slurmd slurmstepd; do
        ln -sf "$daemon-wlm" "$partial/usr/sbin/$daemon"
    done
    mv "$partial" "$PROGRAMS"
}

make_hosts() {
    local number node
    mount -t tmpfs -o mode=755 tmpfs /run
    mkdir -p "$STATE"/{state,spool,log,munge}
    hostname login
    printf '%s\n' "127.0.0.1 localhost" "$NETWORK.254 login" "$NETWORK.1 n1" "$NETWORK.2 n2" \
        >"$STATE/hosts"
    mount --bind "$STATE/hosts" /etc/hosts
    ip link set lo up
    ip link add switch type bridge
    ip address add "$NETWORK.254/24" dev switch
    ip link set switch up
    for number in 1 2; do
        node="n$number"
        ip netns add "$node"
        ip link add "$node" type veth peer name eth0 netns "$node"
        ip link set "$node" master switch up
        ip -n "$node" address add "$NETWORK.$number/24" dev eth0
        ip -n "$node" link set eth0 up
        ip -n "$node" link set lo up
    done
}

start_daemons() {
    local libraries node
    libraries="$(dirname "$PROGRAMS"/usr/lib/*/slurm-wlm)"
    export SLURM_CONF="$STATE/slurm.conf" PATH="$PROGRAMS/usr/bin:$PROGRAMS/usr/sbin:$PATH"
    export LD_LIBRARY_PATH="$libraries:$libraries/slurm-wlm${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    { cat "$HERE/slurm.conf" && echo "PluginDir=$libraries/slurm-wlm"; } >"$SLURM_CONF"
    printf '%s\n' CgroupPlugin=cgroup/v1 CgroupAutomount=no >"$STATE/cgroup.conf"
    touch "$STATE"/gpu{0,1} # SLURM schedules these as GPUs, but no program can use them.
    echo "Name=gpu File=$STATE/gpu[0-1]" >"$STATE/gres.conf"
    mungekey --create --keyfile="$STATE/munge/key"
    munged --key-file="$STATE/munge/key" --socket="$STATE/munge/socket" \
        --pid-file="$STATE/munge/pid" --log-file="$STATE/log/munged.log" \
        --seed-file="$STATE/munge/seed"
    slurmctld -c
    for node in n1 n2; do
        # As on a fresh Debian, a node takes its own name for loopback.
        sed "s/.* $node\$/127.0.1.1 $node/" "$STATE/hosts" >"$STATE/hosts-$node"
        ip netns exec "$node" unshare --uts sh -ec "
            hostname $node
            mount --bind $STATE/hosts-$node /etc/hosts
            exec slurmd -N $node -d \"\$0\"" "$PROGRAMS/usr/sbin/slurmstepd"
    done
    for _ in $(seq 120); do
        [[ "$(sinfo --noheader --partition=main --states=idle --format=%D)" != 2 ]] || return 0
        sleep 0.5
    done
    tail "$STATE"/log/*.log >&2
    echo "The nodes did not come up." >&2
    exit 1
}

if [[ "${1:-}" == --inside && $$ == 1 ]]; then
    shift
    unset "${!SLURM_@}" "${!SBATCH_@}" "${!SRUN_@}" # Those of a real cluster.
    trap 'exit 130' INT TERM HUP # The first process ignores signals that it has no handler for.
    make_hosts
    start_daemons
    PARACAP_TEST_CLUSTER=1 "$@" <&0 &
    wait $!
    exit
fi

((EUID == 0)) || cannot_start "the private cluster needs root."
for program in unshare setpriv ip apt-get dpkg; do
    command -v "$program" >/dev/null || cannot_start "the program $program is missing."
done
"${ISOLATED[@]}" ip link add switch type bridge || cannot_start "namespaces cannot be made here."
[[ -d "$PROGRAMS" ]] || unpack_packages
# unshare ignores SIGTERM, so it is a child that dies with this shell, and takes the cluster along.
setpriv --pdeathsig KILL "${ISOLATED[@]}" bash "$0" --inside "$@" <&0 &
wait $!
