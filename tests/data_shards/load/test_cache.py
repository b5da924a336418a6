import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.load.cache import PROCESSES, Cache


def disk_use(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.iterdir())


def test_as_many_writers_as_promised_stay_within_the_limit(tmp_path):
    limit, peak = 8e6, 0
    writers = [Cache(tmp_path, limit) for _ in range(PROCESSES)]
    for number in range(1500):
        writers[number % PROCESSES].write(f"tar{number // 20}", number * 100_003, b"x" * 12_000)
        peak = max(peak, disk_use(tmp_path))
    assert 0.8 * limit < peak <= limit


def test_one_copy_cannot_outgrow_the_limit(tmp_path):
    cache = Cache(tmp_path, 100_000)
    for number, size in enumerate([20_000] * 20 + [200_000]):
        cache.write("tar", number * 20_000, b"x" * size)
        assert 0 < disk_use(tmp_path) <= 100_000


def test_the_copy_unused_the_longest_goes_first_and_other_files_stay(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    cache = Cache(tmp_path, 140_000)
    for age, key in enumerate(["read again", "unused"]):
        cache.write(key, 0, b"x" * 40_000)
        os.utime(tmp_path / f"{key}.cached", (age, age))
    cache.read("read again", 0, 1)
    cache.write("new", 0, b"x" * 40_000)
    assert sorted(os.listdir(tmp_path)) == ["new.cached", "notes.txt", "read again.cached"]


def test_writers_of_one_copy_keep_each_others_parts(tmp_path):
    def write(number):
        Cache(tmp_path, 1e9).write("tar", number * 1000, bytes([number]) * 1000)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(64)))
    expected = b"".join(bytes([number]) * 1000 for number in range(64))
    assert Cache(tmp_path, 1e9).read("tar", 0, 64_000) == expected


@pytest.mark.parametrize("written", ["10GB", "-1", "nan"])
def test_a_limit_must_be_a_number(monkeypatch, written):
    monkeypatch.setenv("PARACAP_CACHE_GB", written)
    with pytest.raises(UserError, match=f"PARACAP_CACHE_GB is '{written}'. Set it to a number"):
        Cache.from_environment()
