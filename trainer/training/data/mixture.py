"""The data sets that --data names, with their weights and their names in reports."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from statistics import fmean

from paracap.data_shards.common.errors import UserError, hide_url_secrets
from paracap.data_shards.extractors.base import describe, differences
from paracap.data_shards.format.records import Identity
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.storage import Place


class Mixture:
    def __init__(
        self,
        places: Sequence[Place],
        weights: Sequence[float] = (),
        names: Sequence[str] = (),
        extractor: Identity | None = None,
    ) -> None:
        """Open some shards. Without `weights`, each data set weighs as much as it has pictures.

        A training on text alone may have no shards, and then names its `extractor`.
        """
        self.datasets, self.weights = [Dataset(place) for place in places], weights
        self.names = names or short_names(places)
        self.name = " + ".join(dataset.name for dataset in self.datasets)
        self.extractor = extractor or self.first.extractor
        seen: dict[str, Dataset] = {}
        for dataset in self.datasets:
            if different := differences(self.extractor, dataset.extractor):
                raise UserError(
                    f"{dataset.name} holds features from another extractor "
                    f"({describe(dataset.extractor)}) than {self.first.name}; they differ in: "
                    f"{', '.join(different)}. Make its shards with: {describe(self.extractor)}"
                )
            if (same := seen.setdefault(dataset.manifest.fingerprint, dataset)) is not dataset:
                raise UserError(
                    f"{same.name} and {dataset.name} hold the same data. Give it once, and use "
                    "--data-weights to train on it more often."
                )

    @property
    def first(self) -> Dataset:
        return self.datasets[0]


def check_weights(weights: Sequence[float], places: int) -> None:
    if weights and len(weights) != places:
        raise UserError(
            f"--data-weights has {len(weights)} number(s), and --data is given {places} time(s). "
            "Give one weight for each --data, in the same order."
        )
    if not all(0 < weight < math.inf for weight in weights):
        raise UserError(
            "Each of --data-weights must be a number above 0. To do without a data set, leave its "
            "--data out."
        )


def short_names(places: Sequence[Place]) -> list[str]:
    """Name each place by its last part, in letters that mlflow and file names allow."""
    paths = (PurePosixPath(hide_url_secrets(str(place))) for place in places)
    names = [re.sub(r"[^\w-]+", "_", path.name).strip("_") or "data" for path in paths]
    if len({"loss", *names}) > len(names):  # Scores such as loss/caption have taken that name.
        return names
    return [f"{name}-{number}" for number, name in enumerate(names, 1)]


def mean_scores(
    by_data: Mapping[str, Mapping[str, float]], shares: Mapping[str, float]
) -> dict[str, float]:
    """Average each score over the data sets that have it, weighted by their shares of training.

    Counts, such as that of the distinct words, have no mean.
    """
    found: dict[str, dict[str, float]] = {}
    for name, scores in by_data.items():
        for key, value in scores.items():
            if not isinstance(value, int):
                found.setdefault(key, {})[name] = value
    return {key: fmean(own.values(), [shares[n] for n in own]) for key, own in found.items()}


def named_scores(by_data: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """Return all scores under keys such as `flickr8k/CIDEr`."""
    return {f"{name}/{key}": value for name, own in by_data.items() for key, value in own.items()}


def scores_of(name: str, scores: Mapping[str, float]) -> dict[str, float]:
    """Pick one data set's scores out of those that `named_scores` has named."""
    prefix = f"{name}/"
    return {key.removeprefix(prefix): v for key, v in scores.items() if key.startswith(prefix)}
