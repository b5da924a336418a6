import logging
import os
import socket

import pytest

from paracap.data_shards.load.cache import Cache
from paracap.trainer.bench.ranks import running_ranks


def warn_in_turn(group, folder):
    log = logging.getLogger("paracap.test")
    log.info("Progress.")
    for _ in range(2):
        log.warning("All ranks see this twice.")
    logging.getLogger("library").warning("A library says %s.", "so")
    if group.rank == 1:
        Cache(folder / "log" / "cache", 1e9).write("key", 0, b"content")
    group.any(False)


@pytest.mark.slow
def test_a_shared_warning_appears_once_and_a_local_one_names_its_rank(tmp_path):
    with running_ranks(3, tmp_path / "log", warn_in_turn, tmp_path) as ranks:
        for rank in ranks:
            rank.join(300)
            assert rank.exitcode == 0, (tmp_path / "log").read_text()
    said = (tmp_path / "log").read_text()
    counts = [said.count(text) for text in ("Progress.", "see this twice", "A library says so.")]
    assert counts == [1, 2, 1]
    (local,) = [line for line in said.splitlines() if "Cannot write to the cache" in line]
    host = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    assert local.endswith(f"(reported by rank 1 on {host})")
