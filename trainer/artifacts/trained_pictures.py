"""The pictures that a run was trained on, which no held-out score may include.

They are known by a hash of their bytes, so a new name or folder does not hide one. The hashes stay
in the run: an exported model must not tell whether a given photo trained it.
"""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import replacing
from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.load.dataset import Dataset, Split
from paracap.trainer.artifacts.locations import data_of_run, read_run, run_of

log = logging.getLogger(__name__)

TRAINED_PICTURES = "trained_pictures.bin"
_HASH = np.dtype("<u8")

Hashes = NDArray[np.uint64]


def _hashes(split: Split) -> Hashes:
    return np.fromiter(map(derive_seed, split.picture_hashes()), _HASH)


def record_trained_pictures(run: Path, datasets: Iterable[Dataset], start: Path | None) -> None:
    """Store the pictures of the training splits, and those that trained the model `start`."""
    own = Split.joined(dataset.split("train") for dataset in datasets)
    inherited = trained_pictures([start] if start else [])
    with replacing(run / TRAINED_PICTURES) as temporary:
        temporary.write_bytes(np.union1d(_hashes(own), inherited).tobytes())


def trained_pictures(models: Iterable[Path]) -> Hashes:
    """Return the pictures that trained any of these runs or models, as far as they are known."""
    return np.concatenate([np.empty(0, _HASH), *map(_pictures_of, models)])


def _pictures_of(model: Path) -> Hashes:
    unknown = f"Pictures that trained {model} cannot be kept out of the scores"
    if (run := run_of(model)) is None:
        log.info(f"{unknown}: the model has no record of them.")
        return np.empty(0, _HASH)
    if (run / TRAINED_PICTURES).is_file():
        return np.fromfile(run / TRAINED_PICTURES, _HASH)
    try:  # Version 1 of a run stored no hashes, but its shards have them.
        own = _hashes(Dataset(data_of_run(run)).split("train"))
    except UserError:
        log.warning(f"{unknown}: the shards that it was trained on have changed or gone.")
        return np.empty(0, _HASH)
    starts = [Path(name) for name, _ in read_run(run)["inputs"]["from"]]
    return np.append(own, trained_pictures(s for s in starts if run_of(s) != run))


def trained_positions(dataset: Dataset, name: str, trained: Hashes) -> list[int]:
    """Find the pictures of a held-out split that must be left out, and say how many they are."""
    if name == "train" or not len(trained):
        return []
    split = dataset.split(name)
    positions: list[int] = np.flatnonzero(np.isin(_hashes(split), trained)).tolist()
    if not positions:
        return []
    example = next(split.stored(positions[:1], False)).file
    if len(positions) == len(split):
        raise UserError(
            f"Every picture in the {name} split of {dataset.name}, such as {example}, is one that "
            "the model is trained on, so no score on it would be fair. Hold other pictures out."
        )
    log.warning(
        f"{len(positions):,} of the {len(split):,} {name} pictures, such as {example}, are ones "
        f"that the model is trained on. They are left out of the scores of {dataset.name}."
    )
    return positions


def held_out_split(dataset: Dataset, name: str, models: Iterable[Path]) -> Split:
    """Return a split without the pictures that trained any of the models."""
    return dataset.split(name).without(trained_positions(dataset, name, trained_pictures(models)))
