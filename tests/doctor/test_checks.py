"""Each check passes on what is sound, and fails with its cure on what is not."""

import json
import shutil
from importlib import metadata

import pytest
import torch

from paracap.trainer.doctor import hardware, network, places, software
from paracap.trainer.doctor.findings import attempt

CPU = torch.device("cpu")


def fails(check, *arguments):
    finding = attempt(lambda: check(*arguments))
    assert finding.status == "failed", finding
    return finding.text


def put_program(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def test_a_library_of_another_version_fails(tmp_path, monkeypatch):
    (tmp_path / "deepspeed-0.9.0.dist-info").mkdir()
    (tmp_path / "deepspeed-0.9.0.dist-info/METADATA").write_text(
        "Name: deepspeed\nVersion: 0.9.0\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert "deepspeed is 0.9.0. Run: pip install 'deepspeed" in fails(software.check_versions)


def test_a_missing_library_fails_unless_it_is_optional(monkeypatch):
    monkeypatch.setattr(metadata, "requires", lambda _: ["absent-a", "absent-b; extra == 'dev'"])
    assert fails(software.check_versions) == "absent-a is missing. Run: pip install absent-a"


@pytest.mark.parametrize(
    ("source", "cause"),
    [("raise ImportError('libcudnn.so')", "libcudnn.so"), ("import os; os._exit(9)", "status 9")],
)
def test_a_library_that_does_not_load_fails(tmp_path, monkeypatch, source, cause):
    (tmp_path / "torch.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    assert cause in fails(software.check_versions)


def test_a_missing_compiler_or_java_warns_and_a_broken_one_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    assert software.check_compiler(None).status == software.check_java().status == "warning"
    put_program(tmp_path, "c++", "echo 'fatal error: optional: No such file' >&2; exit 1")
    put_program(tmp_path, "java", "echo 'Could not reserve enough space' >&2; exit 1")
    assert "optional: No such file). Install g++" in fails(software.check_compiler, None)
    assert "enough space). Check that `java -version`" in fails(software.check_java)


def test_a_cuda_toolkit_of_another_major_version_warns(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "true")
    monkeypatch.setenv("CC", "true")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    (tmp_path / "bin").mkdir()
    put_program(tmp_path / "bin", "nvcc", "echo 'Cuda compilation tools, release 12.4, V12.4.131'")
    assert [software.check_compiler(v).status for v in ("12.8", "13.0")] == ["ok", "warning"]
    monkeypatch.setenv("CC", "absent")
    assert "absent was not found" in software.check_compiler("12.8").text


def test_gpus_that_are_shared_missing_or_unusable_fail(monkeypatch):
    monkeypatch.delenv("SLURM_GPUS_ON_NODE", raising=False)
    assert "2 ranks share one GPU" in fails(hardware.check_device, CPU, ["a", "b", "a"])
    assert "--gpus-per-task=1" in fails(hardware.check_device, CPU, ["a", None])
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "4")
    assert "4 GPU(s), but torch can use none" in fails(hardware.check_device, CPU, [None])


def test_idle_gpus_and_more_threads_than_cores_warn(tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_GPUS_ON_NODE", raising=False)
    monkeypatch.setattr(hardware, "DRIVERS_GPUS", tmp_path)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 100_000)
    assert "OMP_NUM_THREADS" in hardware.check_device(CPU, [None]).text
    (tmp_path / "0000:3b:00.0").mkdir()
    assert "torch uses none" in hardware.check_device(CPU, [None]).text


def test_a_precision_that_the_device_is_slow_in_fails(tmp_path):
    (tmp_path / "half.json").write_text(json.dumps({"fp16": {"enabled": True}}))
    text = fails(hardware.check_precision, CPU, str(tmp_path / "half.json"))
    assert "half.json asks for fp16" in text
    assert '"auto"' in text


def test_wrong_arithmetic_fails(monkeypatch):
    monkeypatch.setitem(hardware.TYPES, "fp32", (torch.bfloat16, hardware.TYPES["fp32"][1]))
    assert "multiplies wrongly" in fails(hardware.check_device, CPU, [None])


def test_bandwidth_is_that_of_a_link_in_the_ring():
    # Among four ranks, each link carries 1.5 times the 16 MB.
    assert network.judge_collective(4, 0.012, True, CPU, None).text.startswith("2 GB/s")
    cases = [(0.012, True, 1.9), (0.012, True, 2.1), (1.0, True, None), (0.012, False, None)]
    assert [network.judge_collective(4, s, r, CPU, least).status for s, r, least in cases] == [
        *("ok", "failed", "warning", "failed")
    ]


@pytest.mark.parametrize("fault", ["is missing", "is cut off", "is damaged"])
def test_faulty_shards_fail(small_data, tmp_path, fault):
    data = shutil.copytree(small_data, tmp_path / "data")
    tar = max(data.rglob("*.tar"))
    size = tar.stat().st_size
    tar.unlink()
    if fault != "is missing":
        tar.write_bytes(bytes(size - (fault == "is cut off")))
    assert f"{tar} {fault}" in fails(places.check_data, data)


def test_a_disk_that_is_full_unwritable_or_not_shared_fails(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    assert "Cannot write" in fails(places.check_disk, tmp_path / "file/run", None)
    assert "all nodes share" in fails(places.check_disk, tmp_path, str(tmp_path / "unseen"))
    usage = shutil.disk_usage(tmp_path)
    for free, status in ((5e8, "failed"), (5e9, "warning"), (5e10, "ok")):
        monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free: usage._replace(free=free))
        assert places.check_disk(tmp_path / "new/run", None).status == status
