import json

from paracap.data_shards.build.scenes import write_scenes
from tests.slurm.jobs import Job
from tests.support import contents


def elements(job, numbers):
    return [Job(f"{job.number}_{number}", job.folder) for number in numbers]


def test_an_array_makes_the_same_shards_as_one_process(cluster, paracap, tmp_path):
    captions = write_scenes(tmp_path / "my pictures", {"train": 20, "val": 3, "test": 2})
    flags = [captions, "--images", captions.parent, "--extractor", "scenes", "--shard-size", "4"]
    array = cluster.sbatch("shards.sh", *flags, "--out", "array", options="--array=1-3")
    for job in elements(array, (1, 2, 3)):
        job.ends("COMPLETED")
    assert json.loads((tmp_path / "array/manifest.json").read_text())["complete"]
    assert paracap("shards", *flags, "--out", tmp_path / "alone").status == 0
    assert contents(tmp_path / "array") == contents(tmp_path / "alone")


def test_any_range_without_gaps_names_all_parts(cheap):
    ways = {"": (1, 2, 3, 4), "--array=0-2%1": (0, 1, 2), "--array=7": (7,)}
    for options, numbers in ways.items():
        array = cheap.sbatch("shards.sh", "a b.json", options=options)
        assert [job.ends("COMPLETED").tasks[0]["words"] for job in elements(array, numbers)] == [
            ["shards", "--part", f"{part + 1}/{len(numbers)}", "a b.json"]
            for part in range(len(numbers))
        ]
    for job in elements(cheap.sbatch("shards.sh", options="--array=1,3"), (1, 3)):
        assert "without gaps" in job.ends("FAILED").log
