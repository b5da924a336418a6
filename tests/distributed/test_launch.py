import json
import os
import signal
import time
from functools import partial

import pytest

from paracap.trainer.distributed import launch
from paracap.trainer.distributed.signals import SIGNALS, StopRequest

pytestmark = pytest.mark.slow

AT_IMPORT = os.environ.get("PARACAP_TEST_VARIABLE")


def describe_rank(folder):
    facts = [AT_IMPORT, os.environ["WORLD_SIZE"], os.environ["MASTER_ADDR"]]
    (folder / os.environ["RANK"]).write_text(json.dumps(facts))


def die_or_wait():
    if os.environ["RANK"] == "1":
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(1000)


def test_ranks_have_their_variables_from_the_start_and_import_nothing_of_the_users(
    tmp_path, monkeypatch
):
    (tmp_path / "random.py").write_text("raise SystemExit(3)")
    (tmp_path / "signal.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PARACAP_TEST_VARIABLE", "ours")
    before, variables = dict(os.environ), {"PARACAP_TEST_VARIABLE": "theirs"}
    with launch.local_ranks(2, partial(describe_rank, tmp_path), variables) as ranks:
        assert dict(os.environ) == before
        for rank in ranks:
            rank.join(120)
    for rank in "01":
        assert json.loads((tmp_path / rank).read_text()) == ["theirs", "2", "127.0.0.1"]


def test_a_killed_rank_is_named_and_the_others_are_ended(monkeypatch, caplog):
    monkeypatch.setattr(launch, "GRACE_SECONDS", 0.1)
    stop = StopRequest()
    with stop.catching(SIGNALS):  # It puts the handlers back that the launcher replaces.
        assert launch.launch_ranks(2, die_or_wait, stop) == 1
    assert "Rank 1 was ended by signal 9." in caplog.text
