"""Which images and which sets of sentences serve which task."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.load.dataset import Dataset, Split
from paracap.trainer.recipes.schema import DataSettings
from paracap.trainer.tasks.settings import TaskSettings, TextSettings
from paracap.trainer.training.data.leaks import Leaks

# Vocabularies and frequency tables come from this many samples of each source, so that their
# time and memory are bounded. Shards are in hashed order, which makes a prefix a random sample.
COUNTED = 250_000


class Corpus:
    def __init__(
        self,
        dataset: Dataset,
        settings: DataSettings,
        corpora: Sequence[Dataset] = (),
        leaks: Leaks | None = None,
    ) -> None:
        """Of `corpora`, only the sentences are used. The samples of `leaks` are left out."""
        leaks = leaks or Leaks({}, [[] for _ in corpora])
        self._trained_pictures = leaks.pictures
        self.dataset, self.settings, self.corpora = dataset, settings, corpora
        total, paired = len(dataset.split("train")), settings.paired_images
        if paired is None and settings.paired_share is not None:
            paired = max(round(settings.paired_share * total), 1)
        if paired is not None and paired > total:
            raise UserError(
                f"data.paired_images is {paired:,}, but {dataset.name} has {total:,} training "
                "images. Lower it."
            )
        self.pictured = dataset.split("train", stop=paired, captions=settings.captions_per_image)
        self.for_text_tasks = (
            self.pictured if paired is None else dataset.split("train", start=paired)
        )
        self.extra = [
            corpus.split("train").without(positions)
            for corpus, positions in zip(corpora, leaks.sets, strict=True)
        ]
        for name in ("train", "val"):
            if not any(shard.captions for shard in dataset.shards_of(name)):
                raise UserError(f"The {name} split of {dataset.name} has no captions. Add some.")

    def training_split(self, task: TaskSettings) -> Split:
        if not isinstance(task, TextSettings):
            return self.pictured
        if task.corpus == "text" and not self.extra:
            raise UserError("A task of the recipe has corpus: text. Name one with --text.")
        own = [] if task.corpus == "text" else [self.for_text_tasks]
        return Split.joined(own if task.corpus == "captions" else own + self.extra)

    def held_out(self, name: str, most: int | None = None) -> Split:
        """Return the first `most` pictures of a split that the model is not trained on."""
        split = self.dataset.split(name).without(self._trained_pictures.get(name, ()))
        return split if most is None else split.first(most)

    def validation_split(self, task: TaskSettings, most: int | None) -> Split:
        """Take at most `most` samples of each source. The captions stand in for a missing split."""
        own = self.held_out("val", most)
        if not isinstance(task, TextSettings) or task.corpus == "captions":
            return own
        extra = [c.split("val", stop=most) for c in self.corpora if "val" in c.manifest.splits]
        return Split.joined(extra if task.corpus == "text" and extra else [own, *extra])

    def sentences(self) -> Iterator[str]:
        """Yield the text that training sees, once, as far as it is counted."""
        yield from self.own_sentences()
        yield from self.extra_sentences()

    def own_sentences(self) -> Iterator[str]:
        return _sentences(dict.fromkeys((self.pictured, self.for_text_tasks)))

    def extra_sentences(self) -> Iterator[str]:
        return _sentences(self.extra)

    def packed_captions(self) -> bytes:
        """Pack the counted training images' captions, which one rank sends to the others."""
        rows = (json.dumps(sample.captions).encode() for sample in self.pictured.texts(COUNTED))
        return b"\n".join(rows)


def _sentences(splits: Iterable[Split]) -> Iterator[str]:
    return (text for split in splits for sample in split.texts(COUNTED) for text in sample.captions)


def unpacking(packed: bytes) -> Callable[[], Iterable[Sequence[str]]]:
    return lambda: map(json.loads, packed.splitlines())
