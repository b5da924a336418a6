"""Which images and which sets of sentences serve which task."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.load.dataset import Blend, Dataset, Split
from paracap.data_shards.load.order import allot
from paracap.trainer.recipes.schema import DataSettings, Recipe
from paracap.trainer.tasks.settings import TaskSettings, TextSettings
from paracap.trainer.training.data.leaks import Leaks
from paracap.trainer.training.data.mixture import Mixture

log = logging.getLogger(__name__)

# Vocabularies and frequency tables come from this many samples of each source, so that their
# time and memory are bounded. Shards are in hashed order, which makes a prefix a random sample.
COUNTED = 250_000


class Corpus:
    def __init__(
        self,
        data: Mixture,
        settings: DataSettings,
        corpora: Sequence[Dataset] = (),
        leaks: Leaks | None = None,
        trains_on_data: bool = True,
    ) -> None:
        """Of `corpora`, only the sentences are used. The samples of `leaks` are left out."""
        self.trains_on_data = trains_on_data
        leaks = leaks or Leaks({}, [[] for _ in corpora])
        self._trained_pictures = leaks.pictures
        self.data, self.settings, self.corpora = data, settings, corpora
        divided = [_divide(dataset, settings) for dataset in data.datasets if trains_on_data]
        self.pictured = [pictured for pictured, _ in divided]  # One for each data set.
        self.for_text_tasks = [rest for _, rest in divided]
        self.extra = [
            corpus.split("train").without(positions)
            for corpus, positions in zip(corpora, leaks.sets, strict=True)
        ]
        # What each data set counts for in a mean of scores, by its name.
        if trains_on_data:
            self.shares = dict(zip(data.names, self._counts(self.pictured), strict=True))
        else:
            self.shares = {name: len(split) for name, split in self.held_out("val").items()}

    def announce(self) -> None:
        """Log what each of several data sets gives to an epoch."""
        total = sum(self.shares.values())
        for (name, count), split in zip(self.shares.items(), self.pictured, strict=False):
            if len(self.shares) > 1:
                log.info(
                    f"Data set {name} has {len(split):,} training pictures, and gives {count:,} "
                    f"to each epoch ({count / total:.0%})."
                )

    def _counts(self, parts: Sequence[Split]) -> list[int]:
        """Return how many samples each data set's part gives to an epoch."""
        sizes = list(map(len, parts))
        if not self.data.weights:
            return sizes
        weights = [weight for weight, size in zip(self.data.weights, sizes, strict=True) if size]
        counts = iter(allot(sum(sizes), weights))
        return [next(counts) if size else 0 for size in sizes]

    def training_split(self, task: TaskSettings) -> Split:
        if not isinstance(task, TextSettings):
            return self._blended(self.pictured, [])
        if task.corpus != "text":
            return self._blended(self.for_text_tasks, self.extra if task.corpus == "both" else [])
        if not self.extra:
            raise UserError("A task of the recipe has corpus: text. Name one with --text.")
        return Split.joined(self.extra)

    def _blended(self, own: list[Split], extra: list[Split]) -> Split:
        if len(own) == 1:
            return Split.joined(own + extra)
        return Blend(own + extra, [*self._counts(own), *map(len, extra)])

    def held_out(self, name: str, most: int | None = None) -> dict[str, Split]:
        """Return each data set's first `most` pictures of a split that are not trained on."""
        splits = {
            label: dataset.split(name).without(self._trained_pictures.get((label, name), ()))
            for label, dataset in zip(self.data.names, self.data.datasets, strict=True)
            if self.trains_on_data or dataset.has_captions(name)
        }
        return {label: one if most is None else one.first(most) for label, one in splits.items()}

    def validation_splits(
        self, task: TaskSettings, most: int | None, prefers_pairs: bool = False
    ) -> tuple[Split, dict[str, Split]]:
        """Return all that a task validates on, and each data set's part if there are several.

        Each source gives at most `most` samples. The captions stand in for a missing split.
        """
        own, corpus = self.held_out("val", most), getattr(task, "corpus", "captions")
        corpora = [] if corpus == "captions" or (prefers_pairs and own) else self.corpora
        extra = [c.split("val", stop=most) for c in corpora if "val" in c.manifest.splits]
        if corpus == "text" and extra:
            return Split.joined(extra), {}
        if not own:
            raise UserError("--text has no val split to validate on. Give it more sentences.")
        by_data = {name: Split.joined([split, *extra]) for name, split in own.items()}
        return Split.joined([*own.values(), *extra]), by_data if len(own) > 1 else {}

    def sentences(self) -> Iterator[str]:
        """Yield the text that training sees, once, as far as it is counted."""
        yield from self.own_sentences()
        yield from self.extra_sentences()

    def own_sentences(self) -> Iterator[str]:
        return _sentences(dict.fromkeys([*self.pictured, *self.for_text_tasks]))

    def extra_sentences(self) -> Iterator[str]:
        return _sentences(self.extra)

    def packed_captions(self) -> bytes:
        """Pack the counted training images' captions, which one rank sends to the others."""
        samples = (sample for split in self.pictured for sample in split.texts(COUNTED))
        return b"\n".join(json.dumps(sample.captions).encode() for sample in samples)


def _divide(dataset: Dataset, settings: DataSettings) -> tuple[Split, Split]:
    """Return the training samples whose pictures are used, and those that text tasks read."""
    for name in ("train", "val"):
        if not any(shard.captions for shard in dataset.shards_of(name)):
            raise UserError(f"The {name} split of {dataset.name} has no captions. Add some.")
    total, paired = len(dataset.split("train")), settings.paired_images
    if paired is None and settings.paired_share is not None:
        paired = max(round(settings.paired_share * total), 1)
    if paired is not None and paired > total:
        raise UserError(
            f"data.paired_images is {paired:,}, but {dataset.name} has {total:,} training "
            "images. Lower it."
        )
    pictured = dataset.split("train", stop=paired, captions=settings.captions_per_image)
    return pictured, pictured if paired is None else dataset.split("train", start=paired)


def _sentences(splits: Iterable[Split]) -> Iterator[str]:
    return (text for split in splits for sample in split.texts(COUNTED) for text in sample.captions)


def unpacking(packed: bytes) -> Callable[[], Iterable[Sequence[str]]]:
    return lambda: map(json.loads, packed.splitlines())


def paired_splits(datasets: Sequence[Dataset], recipe: Recipe) -> list[Split]:
    """Return the pictures whose captions the bridge must not read, since they are set apart."""
    divides = recipe.data.paired_images or recipe.data.paired_share
    if not (divides and recipe.has_bridge and recipe.trains_on_data):
        return []
    whole = recipe.data.model_copy(update={"captions_per_image": None})
    return [_divide(dataset, whole)[0] for dataset in datasets]
