"""Checking the libraries, the compiler and Java."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from paracap.data_shards.common.errors import UserError
from paracap.trainer.doctor.findings import Finding, first_line
from paracap.trainer.metrics.meteor import java_version
from paracap.trainer.models.compiler import require_compiler

SECONDS_FOR_A_PROGRAM = 300  # Imports from a cold network file system are slow.
_NAMED = ("paracap", "torch", "deepspeed", "mlflow")
_CPP = "#include <optional>\nint main() { return std::optional<int>(0).value(); }\n"


def check_versions() -> Finding:
    faults = []
    for requirement in map(Requirement, metadata.requires("paracap") or []):
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        try:
            found = metadata.version(requirement.name)
        except metadata.PackageNotFoundError:
            faults.append((requirement, f"{requirement.name} is missing"))
            continue
        if not requirement.specifier.contains(found, prereleases=True):
            faults.append((requirement, f"{requirement.name} is {found}"))
    if faults:
        wanted = shlex.join(str(requirement) for requirement, _ in faults)
        raise UserError(f"{', '.join(fault for _, fault in faults)}. Run: pip install {wanted}")
    # In another process, since a library that was built for another machine can crash ours.
    imports = [sys.executable, "-P", "-c", "import paracap.trainer.training.train, mlflow"]
    if fault := _run_for_error(imports):
        raise UserError(
            f"The libraries do not load ({fault}). Install Paracap into a new environment on this "
            "kind of node, and load the same modules as then in slurm/site.sh."
        )
    versions = [f"{name} {metadata.version(name)}" for name in _NAMED]
    return Finding("ok", ", ".join([f"Python {platform.python_version()}", *versions]))


def check_compiler(cuda: str | None) -> Finding:
    """Check that C++17 builds. `cuda` is torch's CUDA version, if a GPU is used."""
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    fix = "Install g++ 9 or later, load its module in slurm/site.sh, or name one in CXX."
    if not shutil.which(compiler[0]):
        why = "GPU kernels and DeepSpeed's optional ops that are built on first use need one"
        return Finding("warning", f"There is no {compiler[0]} on the PATH. {why}. {fix}")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.cpp")
        source.write_text(_CPP)
        if fault := _run_for_error([*compiler, "-std=c++17", str(source), "-o", f"{folder}/probe"]):
            raise UserError(f"{compiler[0]} cannot build a C++17 program ({fault}). {fix}")
    if cuda and (toolkit := _toolkit_version()) and toolkit.split(".")[0] != cuda.split(".")[0]:
        return Finding(
            "warning",
            f"nvcc is of CUDA {toolkit} and torch of {cuda}, so DeepSpeed cannot build its "
            f"optional ops. Load CUDA {cuda} in slurm/site.sh, or set CUDA_HOME to it.",
        )
    try:
        require_compiler("cuda" if cuda else "cpu", "running.compile")
    except UserError as error:
        return Finding("warning", str(error))
    return Finding("ok", f"{shutil.which(compiler[0])} builds C++17")


def check_java() -> Finding:
    if not shutil.which("java"):
        return Finding(
            "warning",
            "There is no java on the PATH, so scores will lack METEOR. Install a Java runtime "
            "(on Debian: default-jre-headless), or load its module in slurm/site.sh.",
        )
    return Finding("ok", java_version())


def _toolkit_version() -> str | None:
    home = os.environ.get("CUDA_HOME")
    if not (nvcc := shutil.which("nvcc", path=f"{home}/bin" if home else None)):
        return None
    output = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    found = re.search(r"release (\d+\.\d+)", output)
    return found[1] if found else None


def _run_for_error(command: Sequence[str]) -> str | None:
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=SECONDS_FOR_A_PROGRAM
        )
    except subprocess.TimeoutExpired:
        return f"no end after {SECONDS_FOR_A_PROGRAM} s"
    if done.returncode == 0:
        return None
    errors = [line for line in done.stderr.splitlines() if "error" in line.lower()]
    return first_line(errors[-1]) if errors else f"exit status {done.returncode}"
