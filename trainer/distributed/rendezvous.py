"""The rendezvous: each rank picks its device, and all agree on a store and a network."""

import ipaddress
import json
import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch.distributed as dist
from torch.distributed import HashStore, Store, TCPStore  # type: ignore[attr-defined]

from paracap.data_shards.common.errors import SharedError, UserError
from paracap.trainer.distributed.devices import RankDevice, compare_devices, select_device
from paracap.trainer.distributed.process_group import TIMEOUT, ProcessGroup
from paracap.trainer.distributed.shared_warnings import warning_once

LATE_SECONDS = 120
_joined: ProcessGroup | None = None


@contextmanager
def join_process_group(checks_devices: bool = True) -> Iterator[ProcessGroup]:
    """Join the other ranks for the length of the block. A nested call shares the same group.

    After an error the group is left open, since closing it could wait for a rank that is gone.
    """
    global _joined
    if _joined is not None:
        yield _joined
        return
    _joined = _rendezvous(checks_devices)
    with warning_once(_joined):
        yield _joined
    _joined = None
    dist.destroy_process_group()


def _rendezvous(checks_devices: bool) -> ProcessGroup:
    rank, size = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    device, ours = select_device(int(os.environ.setdefault("LOCAL_RANK", "0")))
    if rank > 0:
        logging.disable(logging.INFO)
    backend = "nccl" if device.type == "cuda" else "gloo"
    address = f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}"
    try:
        with _saying_when_late(f"Rank {rank} of {size} is waiting for the others at {address}."):
            store = _shared_store(rank, size)
            store.set(f"device-{rank}", json.dumps(vars(ours)))
            described = store.multi_get([f"device-{number}" for number in range(size)])
        if checks_devices:
            try:
                compare_devices([RankDevice(**json.loads(one)) for one in described])
            except SharedError:  # The store ends with rank 0, and the others must have read it.
                store.set(f"refused-{rank}", "")
                store.wait([f"refused-{number}" for number in range(size)] if rank == 0 else [])
                raise
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=TIMEOUT)
        on_host = dist.new_group(backend="gloo", timeout=TIMEOUT) if backend == "nccl" else None
    except RuntimeError as error:
        raise UserError(
            f"Rank {rank} cannot meet the others at {address} ({str(error).splitlines()[0]}). "
            "Check that all have started and reach that address, that the port is free, and that "
            "any GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME names an interface of every node."
        ) from None
    return ProcessGroup(rank, size, device, on_host, dist.distributed_c10d._get_default_store())


@contextmanager
def _saying_when_late(waiting: str) -> Iterator[None]:
    fix = "Start every rank. To train in this process alone, unset SLURM_STEP_NUM_TASKS and RANK."
    timer = threading.Timer(LATE_SECONDS, logging.getLogger(__name__).warning, [f"{waiting} {fix}"])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _shared_store(rank: int, size: int) -> Store:
    if (store := _private_store(rank, size)) is not None:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        return store
    found = next(dist.rendezvous("env://", rank, size, timeout=TIMEOUT))[0]  # type: ignore[attr-defined]
    shared: Store = dist.PrefixStore("paracap", found)  # type: ignore[attr-defined]
    if interface := _find_interface(shared, rank == size - 1):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    return shared


def _find_interface(store: Store, is_last: bool) -> str | None:
    """Find the network interface that leads to the other nodes.

    Left alone, gloo takes the address of the node's own name, which is often loopback.
    """
    ours = _address_towards(os.environ["MASTER_ADDR"])
    if is_last:
        store.set("last-address", ours or "")
    # The first node may take MASTER_ADDR for loopback too, so it looks towards the last.
    ours = ours or _address_towards(store.get("last-address").decode())
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, known in interfaces if ours in (a.address for a in known)), None)


def _address_towards(host: str) -> str | None:
    try:
        family, *_, address = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(address)  # This sends nothing.
            ours = probe.getsockname()[0]
    except OSError:
        return None
    return None if ipaddress.ip_address(ours).is_loopback else ours


def _private_store(rank: int, size: int) -> Store | None:
    """Make a loopback store if all ranks share a machine, since torch's own listens everywhere."""
    if size == 1:
        return HashStore()
    on_one_machine = os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost")
    if not on_one_machine or os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        return None
    port, listener = int(os.environ["MASTER_PORT"]), None
    if rank == 0:
        try:
            listener = socket.create_server(("127.0.0.1", port)).detach()
        except OSError:
            raise UserError(
                f"Port {port} is taken, perhaps by another training. Give `deepspeed` another "
                "--master_port, or use `paracap train`, which finds a free one."
            ) from None
    return TCPStore("127.0.0.1", port, size, rank == 0, TIMEOUT, master_listen_fd=listener)
