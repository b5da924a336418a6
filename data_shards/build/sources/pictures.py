"""Make samples from pictures. Threads decode a batch while the extractor runs on the last."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from paracap.data_shards.build.plan import Member
from paracap.data_shards.build.sources.base import Outcome, Outcomes, checksum
from paracap.data_shards.build.sources.reuse import KnownPictures
from paracap.data_shards.build.sources.threads import work_ahead
from paracap.data_shards.extractors.base import Extractor
from paracap.data_shards.format.pictures import (
    BadPictureError,
    PictureFolder,
    decode_picture,
    locate,
    read_picture,
)
from paracap.data_shards.format.records import CaptionedImage, Identity, LeftOut, Location, Sample
from paracap.data_shards.load.storage import Place

Picture = Member[Location]


def find_pictures(
    images: Sequence[CaptionedImage], folder: Path | None
) -> tuple[list[Picture], list[LeftOut]]:
    """Return the images whose pictures are found, and a fault for each of the others."""
    pictures = PictureFolder(folder) if folder else None
    found, missing = [], []
    for image in images:
        try:
            found.append(Member(image, locate(image, pictures)))
        except BadPictureError as error:
            missing.append(image.left_out(error.reason))
    claims: dict[Location, set[str]] = {}
    for member in found:
        claims.setdefault(member.place, set()).add(member.image.file)
    kept = []
    for member in found:
        # A file found by its name alone cannot be the picture of two different paths.
        path, file = member.place.path, member.image.file
        exact = member.place == member.image.location or path.as_posix().endswith(file)
        if exact or len(claims[member.place]) == 1:
            kept.append(member)
            if pictures and not exact and path.is_relative_to(pictures.folder):
                member.image.file = pictures.true_name(file, path)
        else:
            reason = f"the picture is missing, and {path} may be another of that name"
            missing.append(member.image.left_out(reason))
    return kept, missing


@dataclass(slots=True)
class _Decoded:
    image: CaptionedImage
    outcome: Outcome
    size: tuple[int, int] = (0, 0)
    prepared: Any = None


class PictureSource:
    def __init__(
        self, load_extractor: Callable[[], Extractor], reuse: Sequence[Place] = ()
    ) -> None:
        self._load_extractor, self._reuse = load_extractor, reuse

    def start(self) -> Identity:
        self._extractor = self._load_extractor()
        self._known = KnownPictures(self._reuse, self._extractor.identity)
        return self._extractor.identity

    def make(self, shards: Sequence[Sequence[Picture]]) -> Outcomes:
        size = self._extractor.batch
        with closing(work_ahead(self._decode, chain.from_iterable(shards), 2 * size)) as decoded:
            for members in shards:
                # Rounding may depend on the batch, so no batch spans two shards.
                own = islice(decoded, len(members))
                while batch := list(islice(own, size)):
                    yield from self._extract(batch)

    def checksums(
        self, members: Sequence[Picture], trusted: Container[str] | None = None
    ) -> Outcomes:
        return work_ahead(partial(_checksum_of, trusted), members)

    def _decode(self, member: Picture) -> _Decoded:
        image, outcome = member.image, Outcome("")
        try:
            content = read_picture(member.place)
            outcome.checksum = checksum(content)
            if known := self._known.get(outcome.checksum):
                outcome.sample = replace(
                    known, id=image.id, file=image.file, captions=image.captions
                )
                return _Decoded(image, outcome)
            picture = decode_picture(content, image.file)
        except BadPictureError as error:
            outcome.faults.append(image.left_out(error.reason))
            return _Decoded(image, outcome)
        return _Decoded(image, outcome, picture.size, self._extractor.prepare(picture))

    def _extract(self, batch: Sequence[_Decoded]) -> Iterator[Outcome]:
        good = [one for one in batch if not (one.outcome.faults or one.outcome.sample)]
        extracted = self._extractor.extract([one.prepared for one in good]) if good else []
        for one, regions in zip(good, extracted, strict=True):
            image = one.image
            one.outcome.sample = Sample(image.id, image.file, one.size, image.captions, regions)
        return (one.outcome for one in batch)


def _checksum_of(trusted: Container[str] | None, member: Picture) -> Outcome:
    outcome = Outcome("")
    try:
        outcome.checksum = checksum(content := read_picture(member.place))
        if trusted is not None and outcome.checksum not in trusted:
            decode_picture(content, member.image.file)
    except BadPictureError as error:
        outcome.faults.append(member.image.left_out(error.reason))
    return outcome
