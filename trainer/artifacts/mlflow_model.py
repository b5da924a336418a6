"""The files that make a model folder one of mlflow's: its description and its environment."""

import json
import logging
import platform
from importlib import metadata
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from wheel.wheelfile import WheelFile

from paracap.data_shards.common.environment import temporary_environment
from paracap.data_shards.common.files import write_text
from paracap.trainer.decoding.options import Decoding

log = logging.getLogger(__name__)

PARAMS = {"beam": "long", "length_penalty": "double", "max_length": "long"}
PARAMS |= {"min_length": "long", "no_repeat": "long", "prefix": "string", "ban": "string"}
# mlflow drops a key of `model_config` that the model does not name.
_CONFIG_KEYS = ("device", "extractor", "weights", "max_beam", "max_length", "max_photos")
_ENVIRONMENTS = {"conda": "conda.yaml", "virtualenv": "python_env.yaml"}
_REQUIREMENTS = "requirements.txt"
# Not the DeepSpeed configs and the job scripts, which users fill with their own secrets.
_SOURCE_SUFFIXES = (".py", ".yaml", ".html", ".typed")


def write_description(folder: Path, decoding: Decoding) -> None:
    """Write the MLmodel file, which names the environment if the folder has one."""
    params = [
        {"name": name, "type": kind, "default": default, "shape": [-1] if default == () else None}
        for name, kind in PARAMS.items()
        for default in [getattr(decoding, name)]
    ]
    flavor = {
        "loader_module": "paracap.pyfunc",
        "python_version": platform.python_version(),
        "config": dict.fromkeys(_CONFIG_KEYS),
    }
    if (folder / _REQUIREMENTS).exists():
        flavor["env"] = _ENVIRONMENTS
    outputs = [{"type": "string", "required": True}]
    signature = {"inputs": None, "outputs": json.dumps(outputs), "params": json.dumps(params)}
    description = {"flavors": {"python_function": flavor}, "signature": signature}
    write_text(folder / "MLmodel", yaml.safe_dump(description))


def write_environment(folder: Path) -> None:
    """Record the installed libraries, and add Paracap itself, which no package index has."""
    try:
        own = metadata.distribution("paracap")
    except metadata.PackageNotFoundError:
        log.warning("Paracap is not installed, so the model names no environment for mlflow.")
        return
    needed = [one for one in map(Requirement, own.requires or ()) if not one.marker]
    lines = [*map(_pinned, needed), _write_wheel(own, folder).relative_to(folder).as_posix()]
    python = platform.python_version()
    virtualenv = {
        "python": python,
        "build_dependencies": ["pip", "setuptools", "wheel"],
        "dependencies": [f"-r {_REQUIREMENTS}"],
    }
    conda = {
        "name": "paracap",
        "channels": ["conda-forge"],
        "dependencies": [f"python={python}", "pip", {"pip": lines}],
    }
    write_text(folder / _ENVIRONMENTS["virtualenv"], yaml.safe_dump(virtualenv))
    write_text(folder / _ENVIRONMENTS["conda"], yaml.safe_dump(conda))
    write_text(folder / _REQUIREMENTS, "\n".join(lines) + "\n")


def _pinned(requirement: Requirement) -> str:
    try:  # An index has no local version, such as torch's +cpu.
        version = metadata.version(requirement.name).partition("+")[0]
    except metadata.PackageNotFoundError:
        return str(requirement)
    return f"{requirement.name}=={version}"


def _write_wheel(own: metadata.Distribution, folder: Path) -> Path:
    """Pack the code that is running. The same code gives the same bytes."""
    package, info = Path(__file__).parents[2], f"paracap-{own.version}.dist-info"
    sources = {f"paracap/{path.name}": path for path in package.iterdir()}
    for name in ("trainer", "data_shards"):  # In a checkout they are links, which rglob skips.
        sources |= {f"paracap/{p.relative_to(package)}": p for p in (package / name).rglob("*")}
    files: dict[str, bytes | str] = {
        name: path.read_bytes()
        for name, path in sorted(sources.items())
        if path.suffix in _SOURCE_SUFFIXES
    }
    files |= {
        f"{info}/{name}": own.read_text(name) or ""
        for name in ("METADATA", "WHEEL", "entry_points.txt")
    }
    path = folder / "wheels" / f"paracap-{own.version}-py3-none-any.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with temporary_environment({"SOURCE_DATE_EPOCH": "0"}), WheelFile(path, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return path
