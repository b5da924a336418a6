"""Read detectron2's YAML configs as data. Its own reader runs their code and fetches URLs."""

import os
from pathlib import Path
from typing import Any

import yaml

from paracap.data_shards.common.errors import UserError, suggest
from paracap.data_shards.extractors.rcnn import VISUAL_GENOME, library_folder
from paracap.data_shards.readers.text import read_text

BASE = "_BASE_"
MOST_BASES = 20

Settings = dict[str, Any]  # By dotted key, such as MODEL.RESNETS.DEPTH.


class _Loader(yaml.SafeLoader):
    """A safe loader that also reads the tuples which older versions of detectron2 tagged."""


def _as_list(loader: _Loader, node: Any) -> list[Any]:
    return loader.construct_sequence(node)


_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _as_list)


def read_settings(name: str) -> Settings:
    """Read a config with its bases. `name` is a file, a model of the zoo, or the shipped config."""
    return _with_bases(_find(name, Path()), MOST_BASES)


def flatten(tree: dict[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def _find(name: str, beside: Path) -> Path:
    if name == VISUAL_GENOME:
        return Path(__file__).with_name(f"{name}.yaml")
    if name.lower().endswith(".py"):
        raise UserError(f"{name} is a program, which Paracap does not run. Give a YAML config.")
    if os.path.isfile(path := beside / os.path.expanduser(name)):
        return path
    zoo = library_folder() / "model_zoo" / "configs"
    if os.path.isfile(zoo / name):
        return zoo / name
    known = sorted(str(file.relative_to(zoo)) for file in zoo.glob("COCO-Detection/faster*.yaml"))
    raise UserError(
        f"The config {path} is no file, and not in detectron2's model zoo. "
        f"{suggest(name, [VISUAL_GENOME, *known])}"
    )


def _with_bases(path: Path, bases_left: int) -> Settings:
    if not bases_left:
        raise UserError(f"{path}: {BASE} leads in a circle. Remove it from one of the files.")
    own = _read(path)
    bases = own.pop(BASE, None) or []
    inherited: Settings = {}
    for base in bases if isinstance(bases, list) else [bases]:
        inherited |= _with_bases(_find(str(base), path.parent), bases_left - 1)
    return inherited | own


def _read(path: Path) -> Settings:
    text = read_text(path)
    try:
        tree = yaml.load(text, _Loader)
        if isinstance(tree, dict):
            return flatten(tree)
        cause = "it has no keys"
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())[:300]
    raise UserError(f"{path} is not a config of plain YAML values ({cause}). Mend it.")
