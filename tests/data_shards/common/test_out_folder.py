import errno

import pytest

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.out_folder import claim_folder


def test_a_folder_has_one_writer_at_a_time(tmp_path):
    with claim_folder(tmp_path, "run.json"):
        second = claim_folder(tmp_path, "run.json")
        with pytest.raises(UserError, match="in use by another"), second:
            pass
    with claim_folder(tmp_path, "run.json"):
        assert [path.name for path in tmp_path.iterdir()] == [".lock"]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_does_not_forbid_the_work(monkeypatch, tmp_path, code):
    def flock(*_):
        raise OSError(code, "no locks")

    monkeypatch.setattr("fcntl.flock", flock)
    with claim_folder(tmp_path, "run.json"), claim_folder(tmp_path, "run.json"):
        assert [path.name for path in tmp_path.iterdir()] == [".lock"]
